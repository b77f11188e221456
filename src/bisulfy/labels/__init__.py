"""Counts to labels, and labelled CpGs to flanks."""
