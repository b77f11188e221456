"""Reads in every format that we take, told apart by content."""
