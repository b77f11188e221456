"""Per-cytosine counts, ours and other tools'."""

from bisulfy.formats.counts.reader import Counts as Counts
from bisulfy.formats.counts.reader import read_counts as read_counts
