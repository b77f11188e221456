"""Options of `compare`."""

from dataclasses import dataclass

from bisulfy.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class CompareOptions(Options):
    """Which groups are compared."""

    baseline: str | None = option(
        None,
        "Compare each group with this one.  [default: a group called normal, control or the "
        "like; without one, every pair]",
    )
