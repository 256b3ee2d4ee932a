"""Integration with Amazon Bedrock AgentCore and CloudWatch Logs."""
