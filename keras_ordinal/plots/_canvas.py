"""What all pictures share."""

import io
from typing import Any

from matplotlib.figure import Figure


class _Picture(Figure):
    def _repr_png_(self) -> bytes:
        """Show in a notebook, where matplotlib does so only after pyplot has been used."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=90)
        return buffer.getvalue()


def grid(rows: int, columns: int) -> tuple[Figure, Any]:
    """Return a figure and its 2D array of axes, in the size that all our pictures share."""
    figure = _Picture(figsize=(4.2 * columns, 3.4 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def literal(text: str) -> str:
    """Keep matplotlib from reading a name as mathematics."""
    return text.replace("$", r"\$")
