"""Renderers of a `Run`: terminal, JSON, Markdown and HTML."""
