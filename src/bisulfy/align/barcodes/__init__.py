"""Splits pooled reads by their inline barcodes."""

from bisulfy.align.barcodes.demultiplex import AMBIGUOUS_BARCODE, NO_BARCODE, Demultiplexer

__all__ = ["AMBIGUOUS_BARCODE", "NO_BARCODE", "Demultiplexer"]
