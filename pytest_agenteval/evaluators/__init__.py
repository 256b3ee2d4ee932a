"""Evaluators, which compute scores from a session."""
