"""Measuring how well a dimension agrees with labelled examples."""
