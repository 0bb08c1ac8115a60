"""What all pictures share."""

from typing import Any

from matplotlib.figure import Figure


def grid(rows: int, columns: int) -> tuple[Figure, Any]:
    """Return a figure and its 2D array of axes, in the size that all our pictures share."""
    figure = Figure(figsize=(4.2 * columns, 3.4 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def literal(text: str) -> str:
    """Keep matplotlib from reading a name as mathematics."""
    return text.replace("$", r"\$")
