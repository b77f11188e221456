"""Alignments to CpG calls, read fates and patterns."""
