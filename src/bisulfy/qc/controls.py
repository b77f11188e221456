"""How far a control is from its expected level, as a whole and at each amplicon.

A mixed standard that is off at only some amplicons shows PCR bias, which other samples share.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

# The chance that a control which lies just within its tolerance is said to be outside it.
_FALSE_ALARMS = 0.01
# A standard that is off at more amplicons than this, and at most of them, may be another sample.
_FEW_AMPLICONS = 2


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


def find_pcr_biases(
    standards: Sequence[tuple[float, Sequence[Reading]]], tolerance: float
) -> dict[str, float]:
    """Give the amplicons at which PCR favours one state, and the factor on the odds of methylation.

    `standards` has the expected level and the readings of each control that has not failed.
    """
    mixed = [(expected, readings) for expected, readings in standards if 0 < expected < 1]
    biases: dict[str, float] = {}
    for expected, readings in mixed:
        _, off, alike = find_misses(readings, expected, tolerance)
        if alike or len(off) > max(_FEW_AMPLICONS, len(readings) / 2):
            continue
        for amplicon, level, molecules in off:
            # Half a molecule of each state keeps the odds finite.
            odds = (level * molecules + 0.5) / ((1 - level) * molecules + 0.5)
            bias = odds * (1 - expected) / expected
            # A standard that is right where this bias would have put it off clears the amplicon.
            if not any(
                abs(other.level - level_due) <= tolerance / 2
                and other.distance_from(under_bias(level_due, bias)) > tolerance / 2
                for level_due, others in mixed
                for other in others
                if other.amplicon == amplicon
            ):
                biases.setdefault(amplicon, bias)
    return biases


def under_bias(level: float, bias: float) -> float:
    """Give the level that is read where PCR multiplies the odds of methylation by `bias`."""
    return bias * level / (bias * level + 1 - level)
