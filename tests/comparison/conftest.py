from pathlib import Path

import pytest


@pytest.fixture
def studies(monkeypatch):
    """The simulations behind the figures of docs/comparing.md."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    from benchmarks import studies

    return studies
