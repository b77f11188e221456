"""Splits pooled reads by their inline barcodes."""

from bisulfy.align.barcodes.demultiplex import Demultiplexer
from bisulfy.align.barcodes.owners import AMBIGUOUS_BARCODE, NO_BARCODE

__all__ = ["AMBIGUOUS_BARCODE", "NO_BARCODE", "Demultiplexer"]
