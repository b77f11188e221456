"""Verdicts on samples."""
