"""How far a control is from its expected level, as a whole and at each amplicon."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

# The chance that a control which lies just within its tolerance is said to be outside it.
_FALSE_ALARMS = 0.01


class Reading(NamedTuple):
    """A control's level over the unflagged CpGs of one amplicon."""

    amplicon: str
    level: float
    molecules: int

    def distance_from(self, level: float, tests: int = 1) -> float:
        """Give the distance that is left once chance is allowed for, in so many `tests`."""
        z = -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / tests)
        midway = (level + self.level) / 2
        return abs(self.level - level) - z * math.sqrt(midway * (1 - midway) / self.molecules)


class Misses(NamedTuple):
    """The `whole` control, and the amplicons that are `off`, the farthest first.

    They are `alike` if the whole is off, and no amplicon shows that it is spared.
    """

    whole: Reading
    off: list[Reading]
    alike: bool


def find_misses(readings: Sequence[Reading], expected: float, tolerance: float) -> Misses:
    """Hold each of a control's amplicons, and all of them pooled, against the expected level."""
    molecules, tests = sum(reading.molecules for reading in readings), len(readings)
    level = sum(reading.level * reading.molecules for reading in readings) / molecules
    whole = Reading("", level, molecules)
    off = [reading for reading in readings if reading.distance_from(expected, tests) > tolerance]
    off.sort(key=lambda reading: -abs(reading.level - expected))
    direction = math.copysign(1, level - expected)
    spared = any(
        direction * (reading.level - expected) <= tolerance
        and reading.distance_from(level, tests) > 0
        for reading in readings
    )
    return Misses(whole, off, whole.distance_from(expected) > tolerance and not spared)
