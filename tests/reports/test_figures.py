"""Figures with fixed margins, and the fonts of their PDF files."""

import gc
import re
import weakref

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.ft2font import FT2Font
from PIL import Image

from tempolab.reports.fonts import list_font_families
from tempolab.reports.page import Page
from tempolab.reports.saliency import plots
from tempolab.saliency.result import ReservoirSpectrum, SequenceExample


def read_border_pixels(path):
    pixels = np.asarray(Image.open(path).convert("L"))
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


@pytest.mark.parametrize("shape", [(2, 3, 3), (300, 8, 40), (30, 40, 8)])
def test_example_labels_are_not_clipped(shape, tmp_path):
    frames = np.random.default_rng(0).random(shape)
    with Page(tmp_path, "").add_figure("frames", "", 2.8) as figure:
        plots.plot_example(figure, SequenceExample(frames, frames, frames))
    assert read_border_pixels(tmp_path / "figures/frames.png").min() == 255


@pytest.mark.parametrize(("unit_count", "scale"), [(1, 0.0), (3, 1e-4), (1_200, 500.0)])
def test_reservoir_labels_are_not_clipped(unit_count, scale, tmp_path):
    weight = scale * np.random.default_rng(0).standard_normal((unit_count, unit_count))
    with Page(tmp_path, "").add_figure("reservoir", "") as figure:
        plots.plot_reservoir(figure, ReservoirSpectrum(weight, weight[0] + 1j * weight[-1]))
    assert read_border_pixels(tmp_path / "figures/reservoir.png").min() == 255


@pytest.mark.parametrize("loss", [1e-4, 9e5])
def test_learning_curve_labels_are_not_clipped(loss, tmp_path):
    metrics = {"loss": [loss, loss / 2], "precision": [0.2, 0.6], "recall": [0.5, 0.9]}
    metrics |= {f"iou_{step}": [0, step / 200] for step in range(1, 121)}
    columns = {f"{split}/{name}": values for split in plots.SPLIT_COLORS for name, values in metrics.items()}
    with Page(tmp_path, "").add_figure("learning", "", 5.6) as figure:
        plots.plot_learning_curves(
            figure, pd.DataFrame({"epoch": [0, 10_000], **columns}), plots.SPLIT_COLORS
        )
    assert read_border_pixels(tmp_path / "figures/learning.png").min() == 255


def test_pdf_embeds_truetype_glyphs_outside_the_font_subset(tmp_path):
    with matplotlib.rc_context(), Page(tmp_path, "").add_figure("text", "") as figure:
        matplotlib.rcParams["pdf.compression"] = 0
        figure.subplots().set_title("Café Жук")
    content = (tmp_path / "figures/text.pdf").read_bytes()
    assert b"/FontFile2" in content
    assert not re.search(rb"/Subtype\s*/(Type3|Image)", content)
    for character in "CéЖ":
        assert f"<{ord(character):04x}>".encode() in content.lower()


def test_font_subset_is_selected_unless_the_user_configures_another_font():
    assert FT2Font(findfont(FontProperties(family=list_font_families()))).num_glyphs < 200
    with matplotlib.rc_context({"font.family": "serif"}):
        assert list_font_families() == ["serif"]


def test_page_does_not_retain_figures(tmp_path):
    page = Page(tmp_path, "")
    with page.add_figure("line", "") as figure:
        figure.subplots().plot([0, 1])
    reference = weakref.ref(figure)
    del figure
    gc.collect()
    assert reference() is None
