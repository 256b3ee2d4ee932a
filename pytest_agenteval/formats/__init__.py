"""Parsers that convert case files, recordings and provider messages to model objects."""
