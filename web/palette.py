"""A model's colour, marker and line, which are the same on every page."""

from typing import NamedTuple

# Okabe and Ito's colour-blind safe set, with grey for black and without yellow, which do not show on both backgrounds.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c")
# The three lengths share no factor, so two models look alike only when 105 others came between them.
MARKERS = (("circle", "●"), ("square", "■"), ("diamond", "◆"), ("triangle-up", "▲"), ("triangle-down", "▼"))
DASHES = ("solid", "dash", "dot")
CAVEAT_MARK = "†"  # beside a figure that is not to be trusted


class Style(NamedTuple):
    colour: str
    marker: str
    glyph: str
    dash: str


def style_of(number: int) -> Style:
    return Style(COLOURS[number % len(COLOURS)], *MARKERS[number % len(MARKERS)], DASHES[number % len(DASHES)])
