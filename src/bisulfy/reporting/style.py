"""The look of every figure: colours that colour-blind readers can tell apart."""

from bisulfy.core.batches import FATE_COLUMNS

# Okabe and Ito's palette.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
PURPLE, SKY, YELLOW = "#cc79a7", "#56b4e9", "#f0e442"
INK, GREY, SILVER, FAINT = "#1c2733", "#5d6875", "#b4bcc6", "#e3e7ec"
WHITE, CHOSEN = "#ffffff", "#fff3b0"
# Yellow is too pale for a line.
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK)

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
