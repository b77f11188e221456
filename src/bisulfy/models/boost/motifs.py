"""How well a flank matches the sites of factors that keep DNA unmethylated."""

import functools

import numpy as np

from bisulfy.core.arrays import Bytes
from bisulfy.core.dna import BASES
from bisulfy.models.boost.counting import falling_weights
from bisulfy.models.boost.kernels import MOTIF_LENGTH, PIECE, Singles, sum_odds

# Approximate consensus sites, from no database, of the factors of insulators and CpG island
# promoters, and of four common families of enhancers. Only their weights are learned.
MOTIFS = {
    "CTCF": "CCASYAGRKGGCRSY",
    "SP/KLF": "GGGGCGGGG",
    "NRF1": "GCGCATGCGC",
    "NFY": "RCCAATSR",
    "ETS": "CCGGAAGY",
    "YY1": "AARATGGCGGC",
    "CREB": "TGACGTCA",
    "USF/MYC": "GTCACGTGAC",
    "BANP": "TCTCGCGAGA",
    "ZNF143": "ACTACAWYTCCCA",
    "REST": "CAGCACCNNGGACAG",
    "RFX": "GTTRCCATGGYAAC",
    "AP-1": "TGASTCA",
    "NFI": "TTGGCNNNNNGCCAA",
    "PU.1": "AAAGAGGAAGTG",
    "TEAD": "RCATTCCW",
}
# The distances over which a site's weight falls by a factor of e: a footprint, and a nucleosome.
REACHES = (40, 200)
# The share of real binding sites that depart from the consensus at any one base.
_DEPARTURES = 0.09
_AMBIGUOUS = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "N": BASES}


def affinities(codes: Bytes) -> Singles:
    """Give the log of one plus each motif's mean odds, in the shape (flank, reach, motif)."""
    weights = np.array([falling_weights(codes.shape[1], MOTIF_LENGTH, reach) for reach in REACHES])
    weights /= 2 * weights.sum(axis=1, keepdims=True)
    sums = np.zeros((len(codes), len(REACHES), 2 * len(MOTIFS)), np.float32)
    rows, pieces = np.require(codes, requirements=["C", "W"]), np.empty(codes.shape[1], np.uint32)
    sum_odds(rows, _piece_odds(), weights.astype(np.float32), pieces, sums)
    return np.asarray(np.log1p(sums[..., : len(MOTIFS)] + sums[..., len(MOTIFS) :]))


@functools.cache
def _piece_odds() -> Singles:
    """Give the table of `sum_odds`: the motifs on one strand, then on the other."""
    padded = (consensus.center(MOTIF_LENGTH, "N") for consensus in MOTIFS.values())
    forward = np.array([[_base_odds(letter) for letter in motif] for motif in padded])
    both = np.concatenate([forward, forward[:, ::-1, ::-1]])
    # An unknown base neither helps nor harms a match.
    odds = np.pad(both, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    pieces = odds.reshape(len(odds), -1, PIECE, odds.shape[2]).transpose(2, 1, 3, 0)
    words = np.einsum("pal,pbl,pcl,pdl->pabcdl", *pieces)
    return np.ascontiguousarray(words.reshape(len(words), -1, len(odds)), np.float32)


def _base_odds(letter: str) -> list[float]:
    fitting = _AMBIGUOUS.get(letter, letter)
    if fitting == BASES:
        return [1.0] * 4
    match, departure = (1 - _DEPARTURES) / len(fitting), _DEPARTURES / (4 - len(fitting))
    return [4 * (match if base in fitting else departure) for base in BASES]
