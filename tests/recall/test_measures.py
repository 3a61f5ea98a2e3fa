"""The ChangeMeasure interface, as a third party implements it."""

import subprocess
import sys
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
import torch
from support.footage import write_video

from tempolab.errors import UserError
from tempolab.recall.backbones import choose_backbone
from tempolab.recall.extraction import ChangeMeasure, Extractor, Measurement
from tempolab.recall.sources import Folder
from tempolab.records.cache import Cache
from tempolab.video.sampling import Samples


@dataclass
class BrightnessChange(ChangeMeasure):
    kind: str = "brightness"
    gain: float = 1.0
    layer_names = ("brightness",)

    def get_cache_key(self):
        return {"gain": self.gain}

    def describe_method(self):
        return "We took the change in mean brightness."

    def compute_distances(self, video):
        for earlier, later in pairwise(video.frames):
            yield Measurement([self.gain * abs(later.mean() - earlier.mean())], later)


@dataclass
class FileSizeMeasure(BrightnessChange):
    """Reads the file and no frame."""

    row_count: int = 3

    def compute_distances(self, video):
        return [Measurement([video.path.stat().st_size])] * self.row_count


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("videos") / "a.mp4", seconds=4, rate=2)


def test_custom_measure_with_default_members(video, tmp_path):
    brightness = [frame.mean() for frame in Samples(video, 1, 224)]
    for gain in (1, 3):
        source = Folder(video.parent, Extractor(BrightnessChange(gain=gain), Cache(tmp_path)))
        trace = source.load_traces(source.names).videos["a.mp4"]
        np.testing.assert_allclose(trace.distances[:, 0], gain * np.abs(np.diff(brightness)), rtol=1e-6)
    assert list(trace.thumbnails) == [0, 1, 2]
    assert source.provenance["backbone"] == "brightness"
    assert source.describe_method(1, source.layers).endswith("mean brightness (layers: brightness).")
    assert source.default_controls == ("sum", "pixels")
    assert source.load_control_traces("pixels", source.names).layers == ["pixels"]
    with pytest.raises(UserError, match="backbone=brightness has no weights"):
        source.load_control_traces("random", source.names)


def test_custom_measure_from_a_config_file(video, recall, tmp_path):
    config_path = tmp_path / "conf/backbone/brightness.yaml"
    config_path.parent.mkdir(parents=True)
    config_path.write_text(f"_target_: {__name__}.BrightnessChange\nkind: brightness\ngain: 1.0\n")
    selection = ("--config-dir", tmp_path / "conf", "backbone=brightness")
    run = recall(*selection, "backbone.gain=2", f"videos={video.parent}")
    expected = 2 * np.abs(np.diff([frame.mean() for frame in Samples(video, 1, 224)]))
    np.testing.assert_allclose(run.read_table("traces")["distance"], expected, rtol=1e-5)
    assert run.result["traces"]["gain"] == 2


def test_measure_that_reads_no_frames(video, tmp_path):
    extractor = Extractor(FileSizeMeasure(), Cache(tmp_path))
    for _ in ("computed", "cached"):
        trace = extractor.extract_trace(video)
        assert trace.distances.tolist() == [[video.stat().st_size]] * 3
        assert trace.duration == pytest.approx(4)
        assert not trace.thumbnails


def test_wrong_measurement_count_is_refused(video, tmp_path):
    with pytest.raises(UserError, match=r"gave 2 distances .* each of the 3 samples"):
        Extractor(FileSizeMeasure(row_count=2), Cache(tmp_path)).extract_trace(video)


def test_constructing_built_in_measures_imports_no_torch():
    script = """
import sys
from tempolab.recall.extraction.registry import MEASURE_CLASSES, create_measure

for kind in MEASURE_CLASSES:
    create_measure(kind)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_extraction_restores_torch_settings(video, tmp_path, monkeypatch):
    thread_count = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count + 1))
    rng_state = torch.get_rng_state()
    cache = Cache(tmp_path)
    Extractor(choose_backbone("dr_tanet", cache, "random", 32), cache, device="cpu").extract_trace(video)
    assert torch.get_num_threads() == thread_count
    assert torch.equal(torch.get_rng_state(), rng_state)
