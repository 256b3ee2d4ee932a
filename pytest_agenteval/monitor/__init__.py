"""Evaluation of sampled live traffic: source -> spool -> scoring -> results and health statistics."""
