import pytest
from qc.plates import Well, plate

from bisulfy.results.tables import SAMPLES

GOOD = [Well(f"good{number}") for number in range(3)]


def verdict(well, others=GOOD, **design):
    samples = plate([well, *others], **design)[SAMPLES]
    return samples["status", "reasons"].row(0)


@pytest.mark.parametrize(
    ("well", "status", "reason"),
    [
        (Well("x", conversion=0.9499), "fail", "conversion is 94.99%, under 95%; repeat"),
        (Well("x", conversion=0.95), "warn", "conversion is 95%, under 98%"),
        (Well("x", conversion=0.9), "fail", "--no-conversion-check"),
        (
            Well("x", conversion=0.5, background=0.005, lost={"unconverted": 4000}),
            "fail",
            "50% of the molecules are largely unconverted",
        ),
        (Well("x", 0, conversion=0.002, lost={"unconverted": 4000}), "fail", "TAPS"),
        (Well("x", 0, conversion=None), "fail", "no reads"),
        (Well("x", 0, conversion=None, lost={"primer_dimer": 900}), "fail", "are primer dimers"),
        (Well("x", 2), "fail", "nearly empty: 8 reads on target, where a typical sample has 4,000"),
        (Well("x", lost={"off_target": 4000}), "warn", "50% are off target"),
        (Well("x", lost={"off_target": 36_000}), "warn", "only 10% of the reads are used"),
        (Well("x", [1000, 3, 1000, 1000]), "warn", "1 amplicon dropped out: amp1;"),
        (Well("x", 458), "warn", "median depth is 458, under 459"),
        (Well("x", level=0.95, expected="0"), "fail", "95% methylated, not the expected 0%"),
        (Well("x", level=0.35, expected="0.5"), "warn", "not the expected 50%"),
        (Well("x", 500, expected="blank"), "fail", "blank is not empty"),
        (Well("x", [0, 0, 90, 0], expected="blank"), "fail", "notably of amp2"),
    ],
)
def test_a_fault_is_named(well, status, reason):
    given_status, reasons = verdict(well)
    assert given_status == status
    assert reason in reasons


@pytest.mark.parametrize(
    "well",
    [
        Well("x", 459, conversion=0.98),
        Well("x", conversion=None),
        Well("x", [1000, 100, 1000, 1000]),
        Well("x", level=0.92, expected="1"),
        Well("x", 0, conversion=None, expected="blank"),
        Well("x", [3, 0, 9, 1], conversion=0.5, expected="blank", lost={"primer_dimer": 9000}),
        Well("x", lost={"secondary": 9000}),
    ],
)
def test_a_sound_sample_passes(well):
    assert verdict(well) == ("pass", "")


def test_the_gravest_reason_comes_first():
    _, reasons = verdict(Well("x", level=0.9, expected="0", conversion=0.97))
    assert [reason.split()[0] for reason in reasons.split(" | ")] == ["this", "conversion"]


def test_depth_is_not_blamed_when_conversion_failed():
    assert "depth" not in verdict(Well("x", 300, conversion=0.9))[1]
    assert "depth" in verdict(Well("x", 300, conversion=0.97))[1]


@pytest.mark.parametrize("others", [[], [Well("deep", 50_000)]])
@pytest.mark.parametrize("clones", [16, 12])
def test_a_few_clones_are_only_shallow(clones, others):
    status, reasons = verdict(Well("x", clones), others, amplicons=1)
    assert (status, reasons.count("|")) == ("warn", 0)
    assert reasons.startswith("median depth")


def test_a_shallow_control_may_miss_by_chance_but_not_be_swapped():
    assert "control" not in verdict(Well("x", 8, 0.75, expected="0.5"), [], amplicons=1)[1]
    assert verdict(Well("x", 8, 1, expected="0"), [], amplicons=1)[0] == "fail"


@pytest.mark.parametrize("others", [[], [Well("y", [900, 0, 900, 900])]])
def test_an_amplicon_that_no_sample_has_is_blamed_on_the_run(others):
    status, reasons = verdict(Well("x", [1000, 0, 1000, 1000]), others)
    assert status == "warn"
    assert "dropped out of the whole run: amp1" in reasons


def test_a_capture_panel_may_have_empty_regions_but_not_lose_many():
    usual = [0] * 100 + [1000] * 900
    others = [Well("y", usual), Well("z", usual)]
    assert verdict(Well("x", [0] * 110 + [1000] * 890), others, amplicons=1000) == ("pass", "")
    _, reasons = verdict(Well("x", [0] * 400 + [1000] * 600), others, amplicons=1000)
    assert reasons.startswith("300 amplicons dropped out: amp100, ")


@pytest.mark.parametrize(
    ("well", "calling", "status", "reason"),
    [
        (Well("x", conversion=0.7), {"conversion_check": False}, "pass", ""),
        (Well("x", conversion=0.003), {"conversion_check": False}, "fail", "TAPS"),
        (Well("x", conversion=0.003), {"conversion_control": "amp0"}, "fail", "TAPS"),
        (Well("x", conversion=None), {"conversion_control": "amp0"}, "fail", "has no reads"),
        (Well("x", [10, 1000, 1000, 1000]), {"conversion_control": "amp0"}, "pass", ""),
        (
            Well("x", conversion=0.9),
            {"conversion_control": "amp0", "conversion_check": False},
            "fail",
            "in the spike-in amp0",
        ),
        (
            Well("x", lost={"unconverted": 4000}),
            {"conversion_control": "amp0"},
            "fail",
            "dropped as unconverted",
        ),
    ],
)
def test_conversion_options(well, calling, status, reason):
    given_status, reasons = verdict(well, **calling)
    assert given_status == status
    assert reason in reasons


def test_thresholds_are_options():
    lenient = {"fail_conversion": 0.8, "warn_conversion": 0.85, "warn_depth": 10}
    assert verdict(Well("x", 100, conversion=0.9), quality=lenient) == ("pass", "")
