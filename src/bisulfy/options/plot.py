"""Options of `plot`."""

from dataclasses import dataclass

from bisulfy.options.base import Options, option

KINDS = LOLLIPOP, LEVELS, FOOTPRINT = ("lollipop", "levels", "footprint")
SPACINGS = EVEN, TO_SCALE = ("even", "scale")


@dataclass(frozen=True, kw_only=True)
class PlotOptions(Options):
    """What a figure shows, and how."""

    kind: str = option(
        LOLLIPOP,
        "lollipop: single molecules. levels: each CpG's level. footprint: single molecules' GpCs.",
        choices=KINDS,
    )
    spacing: str | None = option(
        None,
        "Space the circles evenly, or to scale.  [default: even, and scale for a footprint]",
        choices=SPACINGS,
    )
