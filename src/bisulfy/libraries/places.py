"""Which molecules start at one place, and whether their calls agree as those of copies do."""

import numpy as np

from bisulfy.calling.calls import Calls
from bisulfy.core.arrays import Bools, Ints, Records
from bisulfy.core.chemistry import METHYLATED, UNMETHYLATED
from bisulfy.libraries.bins import CalledMolecules
from bisulfy.molecules.records import LEFT_START, RIGHT_START

# Copies of one molecule disagree at fewer of their calls than this, errors aside.
COPIES_DISAGREE = 0.02
BOTH_STARTS = LEFT_START | RIGHT_START


def read_starts(molecules: Records) -> tuple[Ints, Ints]:
    """Give two numbers that are equal in copies: both ends of a pair, or a side and its end."""
    ends, left, right = molecules["ends"] & BOTH_STARTS, molecules["left"], molecules["right"]
    # A lone read's side becomes a number far below any position.
    sides = -ends.astype(np.int64) - (1 << 40)
    return np.where(ends == BOTH_STARTS, left, sides), np.where(ends == LEFT_START, left, right)


def differs(keys: Ints) -> Bools:
    """Tell which columns differ from the one before."""
    return np.concatenate([[True], (keys[:, 1:] != keys[:, :-1]).any(axis=0)])


def order_by_place(records: Records) -> tuple[Ints, Bools]:
    """Order molecules by sample and place, and tell which of them is the first of its place."""
    keys = np.array([records["sample"], *read_starts(records), records["strand"]])
    order = np.lexsort(keys[::-1])
    return order, differs(keys[:, order])[: len(order)]


def place_numbers(records: Records) -> Ints:
    """Give molecules of one sample and place the same number."""
    order, is_first = order_by_place(records)
    places = np.empty_like(order)
    places[order] = is_first.cumsum()
    return places


def disagreement(calls: Calls, groups: Ints) -> float:
    """Give the chance that two molecules of one group differ at a CpG."""
    cells = np.repeat(groups, np.diff(calls.offsets)) << 32 | calls.sites
    _, own = np.unique(cells, return_inverse=True)
    methylated, unmethylated = (
        np.bincount(own, calls.states == state) for state in (METHYLATED, UNMETHYLATED)
    )
    depths = methylated + unmethylated
    shared = depths > 1
    return float(
        (2 * methylated * unmethylated)[shared]
        @ (1 / (depths[shared] - 1))
        / max(depths[shared].sum(), 1)
    )


def mix_molecules(called: CalledMolecules, groups: Ints, error_rate: float) -> bool:
    """Tell whether the reads of a group differ nearly as any two do, and so are no copies."""
    between = disagreement(called.calls, called.molecules.records["sample"].astype(np.int64))
    return disagreement(called.calls, groups) > max(COPIES_DISAGREE + error_rate, between / 2)
