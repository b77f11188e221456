import pickle
import random

import numpy as np
import pytest

from bisulfy.core.batches import Reads
from bisulfy.core.dna import as_array
from bisulfy.core.errors import OptionError
from bisulfy.core.samples import Member
from bisulfy.prepare.barcodes import NONE, TIED, build_index, find_barcodes
from bisulfy.prepare.demultiplex import AMBIGUOUS_BARCODE, NO_BARCODE, Demultiplexer

A, B, C, D = "ACGAGTGCGT", "AGCACTGTAG", "CTCGCGTGTC", "TCTCTATGCG"
INSERT = "GGTTTAGGTTTTGGATTTTAGGGTTTTAGTTGGAGGTTTTTAAGGTTTGG"
ADAPTER = "CGTATCGCCTCCCTCGCGCCATCAG"


def flip(bases):
    return bases.translate(str.maketrans("ACGT", "TGCA"))[::-1]


def as_reads(texts, mates=1):
    lengths = np.array([len(text) for text in texts])
    bases = as_array("".join(texts).encode())
    return Reads(bases, bases, lengths.cumsum() - lengths, lengths.cumsum(), mates)


def splitter(labels, errors=1):
    members = [Member(sample, *label.split()) for sample, label in enumerate(labels)]
    return Demultiplexer(members, errors, [f"s{member.sample}" for member in members])


def split(labels, *texts, errors=1):
    """The sample of one fragment, and what is left of its reads."""
    copy = pickle.loads(pickle.dumps(splitter(labels, errors)))
    reads, (sample,) = copy.split(as_reads(texts, len(texts)))
    spans = zip(reads.starts, reads.ends, strict=True)
    return (sample, *(reads.bases[start:end].tobytes().decode() for start, end in spans))


def mutate(bases, rng):
    at = rng.randrange(len(bases))
    return bases[:at] + rng.choice(["", *"ACGTN"]) + bases[at + rng.randrange(2) :]


def prefix_distance(barcode, read):
    row = list(range(len(read) + 1))
    for number, letter in enumerate(barcode, start=1):
        above, row = row, [number]
        for place, base in enumerate(read):
            row.append(min(above[place] + (base != letter), above[place + 1] + 1, row[-1] + 1))
    return min(row)


@pytest.mark.parametrize("errors", [0, 1, 2])
@pytest.mark.parametrize("lengths", [(1, 4), (5, 8), (12, 12), (31, 60)])
def test_the_search_finds_what_comparing_with_every_barcode_finds(errors, lengths):
    rng = random.Random(errors)
    barcodes = sorted({"".join(rng.choices("ACGT", k=rng.randint(*lengths))) for _ in range(6)})
    texts = ["", "N", "N" * 99]
    while len(texts) < 60:
        text = rng.choice(barcodes) + "".join(rng.choices("ACGT", k=rng.choice([0, 4])))
        for _ in range(rng.randrange(4)):
            text = mutate(text or "A", rng)
        texts += [text] * ("TCAG" not in text)
    reads = as_reads(texts)
    index = build_index([barcode.encode() for barcode in barcodes], errors)
    hits = find_barcodes(index, reads.bases, reads.starts, reads.ends, slack=0, backward=False)
    for text, found in zip(texts, hits.barcodes, strict=True):
        distances = [prefix_distance(barcode, text) for barcode in barcodes]
        least = min(distances)
        nearest = distances.index(least) if distances.count(least) == 1 else TIED
        assert found == (nearest if least <= errors and text else NONE)


@pytest.mark.parametrize("before", ["", "TCAG", ADAPTER])
@pytest.mark.parametrize("barcode", [B, "AGCAATGTAG", "AGCATGTAG", "AGCACCTGTAG", "AGCNCTGTAG"])
def test_a_barcode_is_found_and_cut_off_at_either_end(before, barcode):
    assert split([A, B], before + barcode + INSERT) == (1, INSERT)
    assert split([A, B], (before + barcode + INSERT).lower()) == (1, INSERT.lower())
    assert split([A, B], flip(before + barcode + INSERT)) == (1, flip(INSERT))
    assert split([A, B], before + barcode + INSERT + flip(before + B)) == (1, INSERT)
    assert split([A, B], INSERT, before + barcode + INSERT) == (1, INSERT, INSERT)
    assert split([f"TCAG{A}", f"TCAG{B}"], before + barcode + INSERT) == (1, INSERT)


@pytest.mark.parametrize(
    ("labels", "near", "far", "single", "paired"),
    [
        ([A, B], "", "", NO_BARCODE, NO_BARCODE),
        ([A, B], "AGCAAAGTAG", "", NO_BARCODE, NO_BARCODE),
        ([A, B], A, B, AMBIGUOUS_BARCODE, AMBIGUOUS_BARCODE),
        ([f"{A} {B}", f"{C} {D}"], C, D, 1, 1),
        ([f"{A} {B}", f"{C} {D}"], D, C, 1, 1),
        ([f"{A} {B}", f"{C} {D}"], C, flip(D), 1, 1),
        ([f"{A} {B}", f"{C} {D}"], C, "", 1, NO_BARCODE),
        ([f"{A} {B}", f"{C} {D}"], A, D, AMBIGUOUS_BARCODE, AMBIGUOUS_BARCODE),
        ([f"{A} {B}", f"{C} {D}"], A, "TCTCAATGCG", AMBIGUOUS_BARCODE, AMBIGUOUS_BARCODE),
        ([f"{A} {C}", f"{A} {D}", f"{B} {C}"], D, A, 1, 1),
        ([f"{A} {C}", f"{A} {D}", f"{B} {C}"], A, "", AMBIGUOUS_BARCODE, NO_BARCODE),
        ([f"{A} {C}", f"{A} {D}", f"{B} {C}"], B, D, AMBIGUOUS_BARCODE, AMBIGUOUS_BARCODE),
        ([f"{A} {B}", f"{B} {A}"], A, B, AMBIGUOUS_BARCODE, AMBIGUOUS_BARCODE),
        ([f"{A} {A}", f"{A} {B}"], A, A, 0, 0),
        ([f"{A} {flip(A)}", f"{B} {flip(B)}"], B, B, 1, 1),
    ],
)
def test_both_ends_decide(labels, near, far, single, paired):
    assert split(labels, near + INSERT + flip(far))[0] == single
    assert split(labels, near + INSERT, far + flip(INSERT))[0] == paired


def test_barcodes_that_are_too_alike_are_matched_exactly(caplog):
    labels = [A, "ACGAGTGCCA", B]
    assert split(labels, A + INSERT)[0] == 0
    assert split(labels, "TCGAGTGCGT" + INSERT)[0] == NO_BARCODE
    assert split(labels, "ACGAGTGCGA" + INSERT)[0] == AMBIGUOUS_BARCODE
    assert split(labels, "AGCATGTAG" + INSERT)[0] == 2
    assert "2 of 3 barcodes" in caplog.text
    assert "matched exactly" in caplog.text


def test_only_long_barcodes_may_follow_stray_bases():
    assert split([A + B, C + D], "GTG" + C + D + INSERT) == (1, INSERT)
    assert split([A[:6], B[:6]], "GTG" + B[:6] + INSERT)[0] == NO_BARCODE


def test_a_chance_match_at_the_far_end_neither_names_nor_vetoes():
    labels = ["ACGAG", "CTCTC"]
    assert split(labels, "ACGAG" + INSERT + flip("CTATC")) == (0, INSERT + flip("CTATC"))
    assert split(labels, INSERT + flip("CTATC"))[0] == NO_BARCODE


def test_two_samples_cannot_share_their_barcodes():
    with pytest.raises(OptionError, match="'s0' and 's2' have the same barcodes"):
        splitter([A, B, A.lower()])


def test_no_read_of_a_large_pool_goes_to_a_wrong_sample():
    rng = random.Random(5)
    barcodes = ["".join(rng.choices("ACGT", k=12)) for _ in range(384)]
    truth = np.array(rng.choices(range(384), k=20_000))
    texts = [mutate(barcodes[sample], rng) + INSERT for sample in truth]
    texts = [rng.choice([text, flip(text)]) for text in texts]
    _, samples = splitter(barcodes).split(as_reads(texts))
    assert ((samples == truth) | (samples < 0)).all()
    assert (samples == truth).mean() > 0.95
