"""Files to arrays and tables, and back. No other package knows a file format."""
