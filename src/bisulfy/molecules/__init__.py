"""Alignments to molecules: mates merged, and each given its fate."""
