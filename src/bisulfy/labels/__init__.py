"""Counts to labels, and labelled CpGs to flanks."""

SUSCEPTIBLE, RESISTANT, UNDETERMINED = "susceptible", "resistant", "undetermined"
CLASSES = (SUSCEPTIBLE, RESISTANT)
