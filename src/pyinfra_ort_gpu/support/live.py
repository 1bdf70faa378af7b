"""Draws the steps that are under way at the foot of a terminal.

rich lays them out. Its `Live` is not used, since that must own the terminal, and pyinfra prints
its spinner and asks for passwords there. So the rows are drawn below the cursor, whose own line
stays free for those.
"""

import io
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from .steps import Row

_MOST_ROWS = 10
_LABEL = 16  # columns, at most
_BAR = 20
_FIGURES = 36  # columns that are kept for a transfer's figures, so that its bar does not jump
_TEXT = 30  # columns that the text keeps before a bar gets any


def frame(rows: Sequence[Row], now: float, columns: int, lines: int, encoding: str) -> bytes:
    """Return the output that draws the rows below the cursor, and puts the cursor back."""
    most = max(min(_MOST_ROWS, lines - 3), 1)
    width = columns - 1  # a full line would wrap on some terminals
    output = io.TextIOWrapper(io.BytesIO(), encoding, "replace")
    console = Console(file=output, force_terminal=True, width=width, height=lines)
    with console.capture() as capture:
        console.print(_table(rows[:most], now, width))
        if rows[most:]:
            console.print(Text(f"    and {len(rows[most:])} more"), no_wrap=True)
    drawn = capture.get().splitlines()
    body = "".join(f"\n\r{line}\x1b[K" for line in drawn)
    return f"{body}\x1b[J\x1b[{len(drawn)}A\r".encode(encoding, "replace")


def _table(rows: Sequence[Row], now: float, width: int) -> Table:
    """Lay out the rows. Where room is short, the bars go first, and then the end of the text."""
    labels = [f"{len(row.hosts)} hosts" if row.hosts[1:] else "".join(row.hosts) for row in rows]
    figures = [row.figures(now) for row in rows]
    label_width = min(max(map(cell_len, labels)), _LABEL)
    has_totals = any(row.total for row in rows)
    figures_width = max(_FIGURES if has_totals else 0, *map(len, figures))
    room = width - 4 - (label_width and label_width + 2) - figures_width - 2
    longest = max(cell_len(row.text) for row in rows)
    spare = room - min(longest, _TEXT) - 2
    bar_width = min(_BAR, spare) if has_totals and spare >= _BAR // 4 else 0
    text_width = max(min(longest, room - (bar_width and bar_width + 2)), 1)

    table = Table.grid()
    widths = (4, label_width, label_width and 2, text_width, 2, bar_width, bar_width and 2)
    for column_width in filter(None, widths):
        table.add_column(width=column_width, no_wrap=True)
    table.add_column(no_wrap=True)
    for row, label, figure in zip(rows, labels, figures, strict=True):
        bar = ProgressBar(row.total, row.done, bar_width) if row.total else ""
        cells = ("", Text(label, "bold"), "", Text(row.text), "", bar, "")
        table.add_row(
            *(cell for cell, size in zip(cells, widths, strict=True) if size), Text(figure)
        )
    return table
