"""Tables in the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

REDIRECTED_OUTPUT_WIDTH = 200


def format_cell(value: object) -> str:
    """Returns a float with three decimals, a dash for None or NaN, and otherwise `str(value)`."""
    if value is None or value != value:
        return "–"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints `rows` below `header` to standard output, with each cell formatted by `format_cell`."""
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(format_cell, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = REDIRECTED_OUTPUT_WIDTH
    console.print(table)
