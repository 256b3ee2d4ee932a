"""Runs trials and evaluates suites, for every entry point. It never imports pytest."""
