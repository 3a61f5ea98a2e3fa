import errno
import zipfile
from itertools import islice

import numpy as np
import pytest
from support.footage import write_video

from tempolab.records.cache import Cache
from tempolab.video import sampling
from tempolab.video.decoding import InvalidVideoError, decode_video
from tempolab.video.sampling import Samples
from tempolab.video.stored import StoredSamples


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("videos") / "a.mp4", seconds=6, rate=1)


@pytest.mark.parametrize("max_cache_bytes", [1e9, 0])
def test_read_error_is_not_truncation(max_cache_bytes, video, tmp_path, monkeypatch):
    def decode_until_error(*arguments):
        yield from islice(decode_video(*arguments), 4)
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(sampling, "decode_video", decode_until_error)
    with pytest.raises(InvalidVideoError, match=r"cannot be read .*Input/output error"):
        list(StoredSamples(video, 1, 32, Cache(tmp_path), max_cache_bytes))
    assert not list(tmp_path.glob("frames/*"))


def test_cache_write_error_loses_no_samples(video, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", raise_disk_full)
    actual = list(StoredSamples(video, 1, 32, Cache(tmp_path), 1e9))
    np.testing.assert_array_equal(actual, list(Samples(video, 1, 32)))
    assert not list(tmp_path.glob("frames/*"))
