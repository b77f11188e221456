"""Each kind of chart, defined once for the page and for files."""
