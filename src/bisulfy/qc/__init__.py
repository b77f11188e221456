"""Sample verdicts and group comparisons."""
