"""Reads that another tool aligned, from BAM, CRAM or SAM."""

from bisulfy.formats.aligned.batching import is_ours, read_alignments

__all__ = ["is_ours", "read_alignments"]
