"""Model clients, rate limits and the verdict store."""
