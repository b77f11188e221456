"""The names of the labels."""

SUSCEPTIBLE, RESISTANT, UNDETERMINED = "susceptible", "resistant", "undetermined"
CLASSES = (SUSCEPTIBLE, RESISTANT)
