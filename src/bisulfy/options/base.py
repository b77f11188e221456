"""Declares options once, for both the Python functions and the command line."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, TypeVar

from bisulfy.core.errors import OptionError

Value = TypeVar("Value")

DEFAULT_SEED = 2008


def option(
    default: Value,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: Sequence[str] = (),
) -> Value:
    """Declare a field of an `Options` class, with its help and its inclusive bounds."""
    metadata = {"help": help, "low": low, "high": high, "choices": choices}
    return dataclasses.field(default=default, metadata=metadata)


def flag_of(name: str) -> str:
    """Spell a field's name as on the command line."""
    return "--" + name.replace("_", "-")


def usable_cpus(threads: int | None = None) -> int:
    """Give `threads` if it is set, or else the number of CPUs that this process may use."""
    if threads is not None:
        if threads < 1:
            raise OptionError(f"--threads must be at least 1, not {threads}")
        return threads
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each field against what `option` declared."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            given = getattr(self, field.name)
            for value in given if isinstance(given, tuple | list) else [given]:
                if value is not None and (demand := _unmet_demand(value, **field.metadata)):
                    raise OptionError(f"{flag_of(field.name)} must be {demand}, not {value}")


def _unmet_demand(
    value: Any, low: float | None, high: float | None, choices: Sequence[str], **_: str
) -> str | None:
    if choices and value not in choices:
        return "one of " + ", ".join(choices)
    # Written with `not`, so that NaN meets no bound.
    if low is not None and not value >= low:
        return f"at least {low}"
    if high is not None and not value <= high:
        return f"at most {high}"
    return None
