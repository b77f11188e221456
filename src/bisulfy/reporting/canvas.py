"""A thin layer for drawing SVG. matplotlib would take a minute over a large plate's panels."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar
from xml.etree import ElementTree

from matplotlib.ticker import MaxNLocator

from bisulfy.core.arrays import Floats
from bisulfy.core.messages import percent
from bisulfy.reporting.style import FAINT, GREY, INK

WIDTH = 960
_LETTER_WIDTH = 7
_LONGEST_LABEL = 28
_NOT_IN_XML = re.compile("[\x00-\x1f\ufffe\uffff]")

Numbers = TypeVar("Numbers", float, Floats)


def shortened(label: str, longest: int = _LONGEST_LABEL) -> str:
    """Cut the middle out of a long name, since its ends are what tell it from others."""
    half = longest // 2
    return label if len(label) <= longest else f"{label[: half - 1]}…{label[-half:]}"


def width_of(labels: Sequence[str]) -> float:
    """Estimate the width of the widest label."""
    # Capitals and digits, of which names are full, are wider than the average letter.
    widths = (sum(1 + 0.25 * letter.isupper() for letter in label) for label in labels)
    return _LETTER_WIDTH * max(widths, default=0)


@dataclass(frozen=True)
class Axis:
    """The values that an axis spans, and how it is labelled."""

    title: str
    low: float = 0
    high: float = 1
    tick_label: Callable[[float], str] = percent

    def ticks(self) -> list[float]:
        locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=self.high - self.low > 2)
        ticks = (round(float(tick), 9) for tick in locator.tick_values(self.low, self.high))
        # Adding 0 turns -0.0 into 0.0.
        return [tick + 0 for tick in ticks if self.low <= tick <= self.high]


@dataclass(frozen=True)
class Scale:
    """Lays an axis between two places on the canvas."""

    axis: Axis
    start: float
    end: float

    def __call__(self, value: Numbers) -> Numbers:
        share = (value - self.axis.low) / (self.axis.high - self.axis.low)
        return self.start + share * (self.end - self.start)


class Canvas:
    """One figure. Text and attributes are escaped, so users' names stay text."""

    def __init__(self, description: str) -> None:
        self._root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self._root.set("aria-label", _NOT_IN_XML.sub(" ", description))
        self._root.set("style", f"font:12px Helvetica,Arial,sans-serif;fill:{INK};background:#fff")

    def add(self, tag: str, tip: str = "", **attributes: str | float) -> ElementTree.Element:
        """Add a shape, with a `tip` that shows under the pointer."""
        shape = ElementTree.SubElement(self._root, tag)
        for name, value in attributes.items():
            text = value if isinstance(value, str) else f"{round(value, 1):g}"
            shape.set(name.replace("_", "-"), text)
        if tip:
            ElementTree.SubElement(shape, "title").text = _NOT_IN_XML.sub(" ", tip)
        return shape

    def text(
        self, x: float, y: float, text: str, anchor: str = "start", **attributes: str | float
    ) -> None:
        """Write text that is centred on the height `y`."""
        shape = self.add("text", "", x=x, y=y + 4, text_anchor=anchor, **attributes)
        shape.text = _NOT_IN_XML.sub(" ", text)

    def line(
        self, x1: float, y1: float, x2: float, y2: float, colour: str, **attributes: str | float
    ) -> None:
        self.add("line", "", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, **attributes)

    def legend(self, colours: Mapping[str, str], left: float) -> float:
        """Draw a key along the top, and give the height at which the rest may begin."""
        x, y = left, 10
        for name, colour in colours.items():
            label = shortened(name, 2 * _LONGEST_LABEL)
            width = 26 + width_of([label])
            if x + width > WIDTH:
                x, y = left, y + 20
            self.add("rect", x=x, y=y - 6, width=12, height=12, rx=2, fill=colour)
            self.text(x + 17, y, label)
            x += width
        return y + 20 if colours else 4

    def x_axis(self, scale: Scale, labelled_at: float, far_side: float) -> None:
        """Draw grid lines between two heights, with their labels beyond the first."""
        outward = 1 if labelled_at > far_side else -1
        for tick in scale.axis.ticks():
            x = scale(tick)
            self.line(x, labelled_at, x, far_side, FAINT)
            label = scale.axis.tick_label(tick)
            self.text(x, labelled_at + 11 * outward, label, "middle", fill=GREY)
        middle = (scale.start + scale.end) / 2
        self.text(middle, labelled_at + 28 * outward, scale.axis.title, "middle")

    def y_axis(self, scale: Scale, left: float, right: float) -> None:
        """Draw grid lines across, with their labels on the left."""
        for tick in scale.axis.ticks():
            self.line(left, scale(tick), right, scale(tick), FAINT)
            self.text(left - 8, scale(tick), scale.axis.tick_label(tick), "end", fill=GREY)
        x, y = left - 50, (scale.start + scale.end) / 2
        self.text(x, y, scale.axis.title, "middle", transform=f"rotate(-90 {x:g} {y:g})")

    def finish(self, height: float) -> str:
        """Give the figure as SVG, fit for a file or for the inside of a page."""
        size = {"width": str(WIDTH), "height": f"{height:.0f}"}
        self._root.attrib |= size | {"viewBox": "0 0 {width} {height}".format_map(size)}
        return ElementTree.tostring(self._root, encoding="unicode")
