"""Frozen option objects, shared by the commands and the Python functions."""
