import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from bisulfy.cli.main import invoke


def pytest_make_parametrize_id(val):
    # gzip holds the time, and parallel workers must give each test the same name.
    return "bytes" if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are not ours to ship."""
    folder = os.environ.get("BISULFY_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BISULFY_TEST_DATA is not set")
    return Path(folder).resolve()


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def error(self):
        """The one line with which a failed command ends."""
        assert self.status != 0
        assert "Traceback" not in self.err
        (line,) = [line for line in self.err.splitlines() if line.startswith("bisulfy: error:")]
        return line


@pytest.fixture
def cli(capfd):
    """Runs a command line in this process."""

    def run(*arguments):
        capfd.readouterr()
        status = invoke([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return run
