"""The result folder, its record and its tables."""
