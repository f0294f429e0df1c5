"""Sessions as JSON, CSV and reports."""
