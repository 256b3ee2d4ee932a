"""Threads, deadlines, imports and file writes, shared by the other layers."""
