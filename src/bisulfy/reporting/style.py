"""The look of every figure: colours that colour-blind readers can tell apart, and plain axes."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from bisulfy.core.batches import FATE_COLUMNS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
PURPLE, SKY, YELLOW = "#cc79a7", "#56b4e9", "#f0e442"
INK, GREY, SILVER, FAINT = "#1c2733", "#6b7683", "#b4bcc6", "#e3e7ec"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK, YELLOW)

BASE_COLOURS = {"A": GREEN, "C": BLUE, "G": ORANGE, "T": VERMILION}
LABEL_COLOURS = {"susceptible": VERMILION, "resistant": BLUE, "undetermined": SILVER}
STATUS_COLOURS = {"pass": BLUE, "warn": ORANGE, "fail": VERMILION}
# Fates that only aligned input has outnumber the palette, and go on in greys and browns.
_ALIGNED_FATES = (ORANGE, GREY, INK, "#5c3d1e", "#a6814f", "#e0c9a6")
FATE_COLOURS = dict(
    zip(
        FATE_COLUMNS,
        (BLUE, VERMILION, PURPLE, GREEN, YELLOW, SILVER, SKY, *_ALIGNED_FATES),
        strict=True,
    )
)
# From light to dark, so that they read without colour too.
BLUES = ("#e8f1f8", "#bcd8ec", "#7db4d9", "#2f86bd", "#0b4f80")
REDS = ("#f3f1ee", "#fde3c8", "#fbbb82", "#ee8a3c", "#c85200", "#7f3000")

_SETTINGS: dict[Any, Any] = {
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "grid.color": FAINT,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bisulfy",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
}


@contextmanager
def new_figure(width: float = 7, height: float = 3) -> Iterator["Figure"]:
    """Give an empty figure, sized in inches. Draw on it inside the block, where the style holds."""
    from matplotlib.figure import Figure

    with _styled():
        yield Figure(figsize=(width, height), layout="constrained")


def to_svg(figure: "Figure") -> str:
    """Give a figure as SVG, the same bytes every time."""
    text = io.StringIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with _styled(), warnings.catch_warnings():
        # Text stays text, so the viewer's fonts draw the letters that matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(text, format="svg", metadata=metadata)
    return text.getvalue()


@contextmanager
def _styled() -> Iterator[None]:
    from matplotlib import rcsetup, style

    cycle = {"axes.prop_cycle": rcsetup.cycler(color=PALETTE)}
    with style.context(["default", _SETTINGS | cycle]):
        yield
