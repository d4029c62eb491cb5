"""Small tables, for the terminal and for Jupyter."""

import html
from collections.abc import Sequence

Table = tuple[str, Sequence[Sequence[object]]]  # a caption, and rows of which the first is the header


class Tabular:
    """Displays as the table that `_table` gives."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        caption, rows = self._table()
        cells = [[_cell(value) for value in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in cells)
        return "\n".join([caption, *(line.rstrip() for line in lines)])

    def _repr_html_(self) -> str:
        caption, rows = self._table()
        body = "".join(
            "<tr>" + "".join(f"<{tag}>{html.escape(_cell(value))}</{tag}>" for value in row) + "</tr>"
            for tag, row in zip(["th", *["td"] * (len(rows) - 1)], rows, strict=True)
        )
        return f'<table class="tex2jax_ignore"><caption>{html.escape(caption)}</caption>{body}</table>'


def _cell(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)
