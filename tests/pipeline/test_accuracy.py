import pandas as pd
import pytest

import bisulfy
from bisulfy.simulation.scoring import score


@pytest.mark.parametrize(
    ("workload", "rmse", "worst", "kept"), [("pyro", 0.2, 1.0, 0.98), ("paired", 0.1, 0.3, 0.99)]
)
def test_workloads_with_known_answers(public_data, workload, rmse, worst, kept):
    folder = public_data / "workloads"
    result = bisulfy.call(folder / "reference.fa", folder.glob(f"{workload}*.fastq.xz"))
    found = score(result.sites, pd.read_table(folder / f"{workload}.truth.tsv"))
    assert found.rmse <= rmse
    assert found.worst <= worst
    assert found.kept >= kept
    assert result.sites["flags"].isna().all()


@pytest.mark.parametrize(
    "design",
    [
        {"error_rate": 0.005, "read_length": 250, "adapters": True},
        {"error_rate": 0.015, "off_target": 0.2, "dimers": 0.05},
        {"platform": "illumina", "paired": True, "target_length": 130, "adapters": True},
        {"platform": "long", "target_length": 800, "reads": 10_000},
    ],
    ids=["long 454", "noisy 454", "short pairs", "long reads"],
)
def test_fresh_simulations(tmp_path, design):
    options = bisulfy.SimulateOptions(**{"reads": 60_000, "targets": 4, "seed": 77} | design)
    run = bisulfy.simulate(output=tmp_path, options=options)
    result = bisulfy.call(run.reference, samples=run.sheet)
    # At a lower depth than this, two misread bases make a point.
    found = score(result.sites, run.truth, min_true_calls=500)
    assert found.sites > 30
    assert found.rmse <= 0.2
    assert found.worst <= 1.0
    assert found.kept >= 0.98
