"""A result folder's tables, gathered for the formats of other tools."""
