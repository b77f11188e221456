"""Foreign bases at a read's end must give no call where the reference happens to match them."""

import pytest
from molecules import converted, counts, cpgs, fates, random_dna, reverse_complement

# Each as a read runs into it, and longer than the part that is looked for.
ADAPTERS = {
    "TruSeq read 1": "AGATCGGAAGAGCACACGTC",
    "TruSeq read 2": "AGATCGGAAGAGCGTCGTGT",
    "Nextera": "CTGTCTCTTATACACATCT",
    "Ion Torrent P1": "ATCACCGACTGCCCATAGAG",
    "454 A": "CTGATGGCGCGAGGGAGGC",
    "454 B": "CTGAGCGGGCTGGCAAGGC",
    "454 Titanium B": "CTGAGACTGCCAAGGCACAC",
    "poly-G": "G" * 20,
}


@pytest.mark.parametrize("name", ADAPTERS)
@pytest.mark.parametrize("bottom", [False, True])
def test_each_adapter_is_cut_off_though_it_aligns(call, name, bottom):
    # The reference goes on as the read does, but for the N, to a CpG that must get no call.
    amplicon, tail = random_dna(90, 71) + "A", ADAPTERS[name] + "NATACGTA"
    strand = amplicon + tail[:-8] + "AATACGTA" + random_dna(40, 72)
    reference = reverse_complement(strand) if bottom else strand
    result = call(reference, [converted(amplicon) + tail])
    expected = [len(strand) - pos if bottom else pos for pos in cpgs(amplicon)]
    assert counts(result) == dict.fromkeys(expected, (1, 0))


def test_an_unknown_start_gives_no_call_where_it_happens_to_match(call):
    flank, amplicon = random_dna(50, 73).replace("C", "T") + "GACGTA", random_dna(90, 74)
    result = call(flank + amplicon, ["CAAACCCAAACCCAAACC" + "GACGTA" + converted(amplicon)])
    assert list(counts(result)) == [len(flank) + pos for pos in cpgs(amplicon) if pos > 2]


@pytest.mark.parametrize("tail", ["", "GGAGTGAGA"])
def test_an_adapter_without_stray_cytosines_is_not_taken_for_a_related_sequence(call, tail):
    reference = random_dna(500, 70)
    adapter = "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT" + "G" * 150
    assert fates(call(reference, [converted(reference)[50:130] + tail + adapter])) == {"used": 1}
