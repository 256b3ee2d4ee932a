"""Runs a case against an agent, and captures its tool calls."""
