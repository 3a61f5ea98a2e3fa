"""The layout of a figure, and its encoding as PNG and PDF."""

import io

from matplotlib.figure import Figure

DPI = 150
PNG_COMPRESSION_LEVEL = 3


def set_margins(figure: Figure, *, left: float, right: float, bottom: float, top: float) -> None:
    """Replaces constrained layout, which measures every label twice, with fixed margins in inches.

    Use it before adding axes, and only if no text outside the axes comes from the user.
    """
    width, height = figure.get_size_inches()
    figure.set_layout_engine(None)
    figure.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - top / height)


def render_figure(figure: Figure) -> dict[str, bytes]:
    """Returns the content of the PNG and PDF files of `figure`, by suffix."""
    if layout_engine := figure.get_layout_engine():
        layout_engine.execute(figure)
        # With any engine, including "none", savefig draws the figure one more time.
        figure.set_layout_engine(None)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=DPI, pil_kwargs={"compress_level": PNG_COMPRESSION_LEVEL})
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", dpi=DPI)
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}
