"""The look of every figure: colours that colour-blind readers can tell apart, and plain axes."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
PURPLE, SKY, YELLOW = "#cc79a7", "#56b4e9", "#f0e442"
INK, GREY, FAINT = "#1c2733", "#6b7683", "#e3e7ec"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK, YELLOW)

BASE_COLOURS = {"A": GREEN, "C": BLUE, "G": ORANGE, "T": VERMILION}
LABEL_COLOURS = {"susceptible": VERMILION, "resistant": BLUE, "undetermined": "#c3cad2"}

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
