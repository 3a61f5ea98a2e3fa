"""A compact subset of matplotlib's default font.

Each PDF embeds the glyphs that it uses. To extract them, matplotlib parses the whole font file, and for the
6,000 glyphs and the layout tables of DejaVu Sans that takes longer than drawing a figure.
"""

import io
from functools import cache
from pathlib import Path

import matplotlib
from fontTools import subset
from matplotlib.font_manager import FontEntry, FontProperties, findfont, fontManager

from tempolab.records.files import write_bytes

DEFAULT_FONT_PATH = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
SUBSET_FAMILY = "DejaVu Sans ASCII"
SUBSET_CHARACTERS = "".join(map(chr, range(0x20, 0x7F))) + "−–±²"


def list_font_families() -> list[str]:
    """Returns a value for `font.family`: the subset, then the configured families for any other character.

    The subset is omitted if the user's matplotlibrc selects another font.
    """
    families = list(matplotlib.rcParams["font.family"])
    if not DEFAULT_FONT_PATH.samefile(findfont(FontProperties())):
        return families
    _register_subset()
    return [SUBSET_FAMILY, *families]


@cache
def _register_subset() -> None:
    path = Path(matplotlib.get_cachedir(), f"tempolab-dejavu-sans-{matplotlib.__version__}.ttf")
    if not path.exists():
        write_bytes(path, _create_subset().getbuffer())
    fontManager.ttflist.append(FontEntry(fname=str(path), name=SUBSET_FAMILY, weight=400, size="scalable"))


def _create_subset() -> io.BytesIO:
    options = subset.Options(legacy_kern=True, glyph_names=True, notdef_outline=True, name_languages=["*"])
    options.drop_tables += ["GDEF", "GPOS", "GSUB", "MATH", "FFTM"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(text=SUBSET_CHARACTERS)
    content = io.BytesIO()
    with subset.load_font(str(DEFAULT_FONT_PATH), options) as font:
        subsetter.subset(font)
        font.save(content)
    return content
