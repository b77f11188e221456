"""Alignments as gapless blocks: rows of (offset in the read, offset in the reference, length).

read        GATTA--GGTTAGA       (0, 10, 5)
reference   GATTATTGGT-AGA       (5, 17, 3)     the reference is shown from offset 10
                                 (9, 20, 3)
"""

import numpy as np

from bisulfy.align.parasail import GAP_EXTEND, GAP_OPEN, MATCH, MISMATCH
from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.chemistry import LETTERS
from bisulfy.core.jit import step


def max_blocks(bases: int, reads: int = 1) -> int:
    """Bound the blocks of local alignments, whose matches must pay for opening their gaps."""
    return bases * MATCH // GAP_OPEN + reads


@step
def extent(blocks: Ints) -> tuple[int, int, int, int]:
    """Give the start and end of an alignment in the read, and then in the reference."""
    length = blocks[-1, 2]
    return blocks[0, 0], blocks[-1, 0] + length, blocks[0, 1], blocks[-1, 1] + length


@step
def gap_cost(length: int) -> int:
    """Give what a gap takes from the score."""
    return GAP_OPEN + (length - 1) * GAP_EXTEND if length else 0


@step
def measure(blocks: Ints, read: Bytes, reference: Bytes, strand: int) -> tuple[int, int, int]:
    """Give an alignment's score, its matches in three letters, and its errors; a gap is one."""
    cytosine, converted = np.uint8(LETTERS[strand].cytosine), np.uint8(LETTERS[strand].converted)
    score = matches = errors = 0
    for i in range(len(blocks)):
        row, column, length = blocks[i, 0], blocks[i, 1], blocks[i, 2]
        ours, theirs, same = read[row : row + length], reference[column:], 0
        for j in range(len(ours)):
            base = converted if ours[j] == cytosine else ours[j]
            same += base == (converted if theirs[j] == cytosine else theirs[j])
        score += MATCH * same - MISMATCH * (length - same)
        matches, errors = matches + same, errors + length - same
        if i:
            score -= gap_cost(row - blocks[i - 1, 0] - blocks[i - 1, 2])
            score -= gap_cost(column - blocks[i - 1, 1] - blocks[i - 1, 2])
            errors += 1
    return score, matches, errors


@step
def identity(matches: int, errors: int) -> float:
    """Give the share that `--min-identity` bounds."""
    return matches / (matches + errors)


@step
def clip_blocks(blocks: Ints, start: int, end: int) -> int:
    """Keep only what aligns `start:end` of the read. Give the number of blocks that remain."""
    count = 0
    for i in range(len(blocks)):
        cut = max(start - blocks[i, 0], 0)
        length = min(blocks[i, 2], end - blocks[i, 0]) - cut
        if length > 0:
            blocks[count, 0], blocks[count, 1] = blocks[i, 0] + cut, blocks[i, 1] + cut
            blocks[count, 2] = length
            count += 1
    return count


@step
def copy_blocks(
    blocks: Ints, mirror: bool, read_length: int, reference_length: int, copy: Ints
) -> None:
    """Copy blocks or, to `mirror` them, those of the two sequences' reverse complements."""
    for i in range(len(blocks)):
        j = len(blocks) - 1 - i if mirror else i
        row, column, length = blocks[j, 0], blocks[j, 1], blocks[j, 2]
        copy[i, 0] = read_length - row - length if mirror else row
        copy[i, 1] = reference_length - column - length if mirror else column
        copy[i, 2] = length
