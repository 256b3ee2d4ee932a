"""Sessions, cases, gates and results: frozen values."""
