"""A report: one HTML file that opens offline, with its figures also saved as PNG and PDF."""

import base64
import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from tempolab.records.figures import SavedFigure
from tempolab.records.files import write_bytes, write_text
from tempolab.records.sweeps import flatten_dict
from tempolab.reports.fonts import list_font_families
from tempolab.reports.rendering import DPI, render_figure
from tempolab.reports.templating import render_template
from tempolab.reports.terminal import format_cell

# Okabe and Ito's palette is distinguishable with color blindness.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PURPLE = "#CC79A7"
SKY_BLUE = "#56B4E9"
GRAY = "#777777"
COLORS = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY_BLUE, "#332288", "#999933", "#882255", "#44AA99", "#661100")
RC_PARAMS: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,  # An automatic position measures the tick labels in every draw.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLORS),
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,  # Otherwise set_layout_engine(None) would select it.
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.compression": 3,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A file name may contain a dollar sign.
}
FIGURE_WIDTH = 9.0  # inches


class Page:
    """Builds a report from blocks. All text is HTML-escaped.

    Attributes:
        directory: The output directory. Figures are written to its `figures` subdirectory.
        title: The page's title.
        figures: The figures added so far, by name.
    """

    def __init__(self, directory: Path, title: str) -> None:
        self.directory = directory
        self.title = title
        self.blocks: list[dict[str, object]] = []
        self.figures: dict[str, SavedFigure] = {}

    def add_block(self, kind: str, **content: object) -> None:
        """Appends a block of a `kind` that page.html renders, with the fields that it reads."""
        self.blocks.append({"kind": kind, **content})

    def add_heading(self, text: str) -> None:
        """Appends a section heading."""
        self.add_block("heading", text=text)

    def add_paragraph(self, text: str, style: Literal["", "lead", "notice"] = "") -> None:
        """Appends a paragraph with the CSS class `style`."""
        self.add_block("text", text=text, style=style)

    def add_table(self, header: Sequence[str], rows: Iterable[Sequence[object]], summary: str = "") -> None:
        """Appends a table. With a `summary`, it is collapsed under that text."""
        cells = [[format_cell(value) for value in row] for row in rows]
        self.add_block("table", header=header, rows=cells, summary=summary)

    @contextmanager
    def add_figure(
        self,
        name: str,
        caption: str,
        height: float = 3.2,
        width: float = FIGURE_WIDTH,
        *,
        shows_user_frames: bool = True,
    ) -> Iterator[Figure]:
        """Yields an empty figure, then saves it and appends it to the page.

        Arguments:
            name: The stem of the PNG and PDF files.
            caption: The text below the figure.
            height: In inches.
            width: In inches.
            shows_user_frames: False declares that the figure has no footage, and so may be uploaded.
        """
        logging.getLogger("fontTools").setLevel(logging.ERROR)
        rc_params = RC_PARAMS | {"font.family": list_font_families()}
        with matplotlib.rc_context(rc_params), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=(width, height), dpi=DPI, layout="constrained")
            yield figure
            contents = render_figure(figure)
        for suffix, content in contents.items():
            write_bytes(self.directory / "figures" / f"{name}.{suffix}", content)
        png_path = self.directory / "figures" / f"{name}.png"
        self.figures[name] = SavedFigure(png_path, shows_user_frames)
        self.add_block(
            "figure",
            source=make_data_url(contents["png"], "png"),
            caption=caption,
            name=name,
            width_percent=round(100 * width / FIGURE_WIDTH),
        )

    def add_settings(self, config: Mapping[str, Any]) -> None:
        """Appends a collapsed table of the dotted keys and values of `config`."""
        rows = [(key, str(value)) for key, value in flatten_dict(config).items()]
        self.add_table(["Key", "Value"], rows, "Settings")

    def save(self, file_name: str = "report.html") -> Path:
        """Writes the page to `file_name` in the output directory, and returns its path."""
        path = self.directory / file_name
        write_text(path, render_template("page.html", page=self))
        return path


def make_data_url(content: bytes, image_format: str) -> str:
    """Returns a data URL for the image file `content`, such as a "png" or a "jpeg"."""
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
