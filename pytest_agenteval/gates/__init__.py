"""Converts results to verdicts and to requests for additional trials. All of it is pure and returns data."""
