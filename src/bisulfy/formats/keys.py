"""Turns reads' names and tags into 64-bit keys, so that arrays of them can be compared."""

from collections.abc import Mapping

import numpy as np

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.batches import Strings
from bisulfy.core.jit import kernel


def text_keys(strings: Strings) -> Ints:
    """Give each string a key, with all of its bits well mixed."""
    keys = np.empty(len(strings.starts), np.int64)
    _hash(*strings, keys)
    return keys


class Vocabulary:
    """Gives the meanings of strings, which must match whole. Any other means `default`."""

    def __init__(self, meanings: Mapping[str, int], default: int) -> None:
        keys = text_keys(Strings.of([word.encode() for word in meanings]))
        order = keys.argsort()
        self._keys, self._meanings = keys[order], np.array(list(meanings.values()))[order]
        self._default = default

    def look_up(self, strings: Strings) -> Ints:
        keys = text_keys(strings)
        places = self._keys[:-1].searchsorted(keys)
        return np.where(self._keys[places] == keys, self._meanings[places], self._default)


@kernel
def _hash(text: Bytes, starts: Ints, ends: Ints, keys: Ints) -> None:
    for number in range(len(starts)):
        key = 0
        for byte in text[starts[number] : ends[number]]:
            key = (key ^ byte) * 0x2545F4914F6CDD1D
            key ^= key >> 32 & 0xFFFFFFFF
        keys[number] = key
