"""Differences between groups of samples."""
