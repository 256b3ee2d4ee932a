"""`Local.*`: evaluators on a small model on the CPU."""
