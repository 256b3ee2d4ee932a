"""Conversion of OpenTelemetry traces to sessions: export format, then spans, then conventions, then turns."""
