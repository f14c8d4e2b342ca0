"""What the pictures share: new axes, and labels that are only ever text."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.text import Text

# Without these, Matplotlib would read "$5 to $10" as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

_LARGEST_FIGURE_INCHES = 50


def axes_or_new(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """`ax`, or the axes of a new figure of about `size` inches."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    if size is not None:
        shrink = min(1, _LARGEST_FIGURE_INCHES / max(size))
        size = (max(size[0] * shrink, 2), max(size[1] * shrink, 1.5))
    return plt.subplots(figsize=size, layout="constrained")[1]


def caption(label: object, longest: int = 40) -> str:
    """A label on one line. A long one loses its middle, since similar names often differ at the end."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


class ScaledText(Text):
    """Text whose height is in data units, so that it keeps to its box at any size or zoom."""

    def __init__(self, x: float, y: float, text: str, height: float, **style: Any):
        super().__init__(x, y, text, fontsize=height, verticalalignment="center_baseline", **LITERAL, **style)
        self.height = height
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        (_, bottom), (_, top) = self.get_transform().transform([(0, 0), (0, self.height)])
        points = abs(top - bottom) / renderer.points_to_pixels(1)
        if points >= 1:  # the smallest font that can be drawn
            if points != self.get_fontsize():
                self.set_fontsize(points)
            super().draw(renderer)
