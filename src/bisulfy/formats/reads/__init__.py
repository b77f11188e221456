"""Reads in every format that we take, told apart by content."""

from bisulfy.formats.reads.batching import read_batches, read_chunks
from bisulfy.formats.reads.sources import first_name, is_aligned

__all__ = ["first_name", "is_aligned", "read_batches", "read_chunks"]
