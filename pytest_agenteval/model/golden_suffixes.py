"""The names of golden files. Every pytest run imports this module, so it imports nothing."""

GOLDEN_SUFFIXES = tuple(f".golden.{extension}" for extension in ("yaml", "yml", "json", "jsonl", "csv"))
