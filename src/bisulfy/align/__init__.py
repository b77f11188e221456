"""Batches of reads to batches of alignments."""
