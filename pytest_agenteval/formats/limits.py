"""The limits on the size and depth of an input file."""

MAX_FILE_BYTES = 500_000_000
MAX_NESTING_DEPTH = 200
NESTING_ERROR_MESSAGE = f"nested deeper than the limit of {MAX_NESTING_DEPTH} levels. Flatten it"
