"""BAM, CRAM and SAM."""
