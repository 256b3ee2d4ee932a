"""The `Retrieval.*` evaluators, and the documents on which a turn is scored."""
