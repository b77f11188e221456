"""The names of the labels, and why a site that was judged has neither."""

SUSCEPTIBLE, RESISTANT, UNDETERMINED = "susceptible", "resistant", "undetermined"
CLASSES = (SUSCEPTIBLE, RESISTANT)

BETWEEN = "level between the thresholds"
TOO_SHALLOW = "too few reads for {}"
TOO_NEAR = "too near the {} threshold"
