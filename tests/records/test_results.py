import numpy as np

from tempolab.records import results
from tempolab.records.formats import RESULT_FORMAT


def test_environment_omits_missing_package(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "PACKAGES", ("numpy", "never-installed"))
    results.write_result(tmp_path, {}, {"loss": 0.5})
    stored = RESULT_FORMAT.read_json(tmp_path / results.RESULT_FILE)
    assert stored["loss"] == 0.5
    assert stored["environment"]["numpy"] == np.__version__
    assert "never-installed" not in stored["environment"]
