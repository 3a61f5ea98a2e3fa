"""Files that the first release stored must open whole in every later one."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support.commands import App, call_main

from tempolab.change.detector import load_detector
from tempolab.errors import UserError
from tempolab.records.formats import RESULT_FORMAT, FileFormat
from tempolab.saliency.data.fading_objects import FadingObjects
from tempolab.saliency.loading import load, predict
from tempolab.training.checkpoints import read_checkpoint

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
SALIENCY_RUNS = sorted(path.name for path in (FIXTURES / "saliency").iterdir())
RESUMABLE_RUNS = sorted(path.parent.name for path in FIXTURES.glob("saliency/*/expected_after_epoch_3.ckpt"))
FITTED_MODELS = sorted(path.parent.name for path in FIXTURES.glob("recall/*/model.json"))
TEST_DATA = ("data.frame_size=[6,6]", "data.steps=4", "data.batch_size=8", "data.test_batches=1")


def read_json(path):
    return json.loads(path.read_text())


def assert_scores_match(actual, expected):
    for split, scores in expected.items():
        for name, value in scores.items():
            assert actual[split][name] == pytest.approx(value, rel=1e-3, abs=1e-5), f"{split}/{name}"


@pytest.mark.parametrize("name", sorted(set(SALIENCY_RUNS) - set(RESUMABLE_RUNS)))
def test_checkpoint_gives_stored_scores(name, train):
    directory = FIXTURES / "saliency" / name
    run = train("fit=none", f"weights={directory}/checkpoints/last.ckpt", *TEST_DATA)
    assert_scores_match(run.result["scores"], read_json(directory / "result.json")["scores"])


@pytest.mark.parametrize("name", RESUMABLE_RUNS)
def test_checkpoint_resumes_to_released_weights(name, train):
    directory = FIXTURES / "saliency" / name
    run = train(f"resume={directory}/checkpoints/last.ckpt", "trainer.max_epochs=3")
    actual = read_checkpoint(run.checkpoint)["state_dict"]
    expected = read_checkpoint(directory / "expected_after_epoch_3.ckpt")["state_dict"]
    for key, weight in expected.items():
        if torch.is_tensor(weight):
            torch.testing.assert_close(actual[key], weight, atol=1e-4, rtol=1e-3, msg=key)
    stored_history = pd.read_csv(directory / "metrics.csv")
    pd.testing.assert_frame_equal(run.read_table("metrics")[stored_history.columns][:2], stored_history)


@pytest.mark.parametrize("name", sorted(set(SALIENCY_RUNS) - {"observer"}))
def test_checkpoint_loads_in_python_and_gives_stored_loss(name):
    result = read_json(FIXTURES / "saliency" / name / "result.json")
    options = {key: value for key, value in result["config"]["data"].items() if key != "_target_"}
    frames, masks = (
        tensor.numpy() for tensor in next(FadingObjects(**options).iterate_test_batches("in_sample"))
    )
    errors = predict(load(FIXTURES / "saliency" / name / "checkpoints/last.ckpt"), frames) - masks
    loss = np.mean(np.where(masks, 1 / masks.mean(), 1) * errors**2)
    assert loss == pytest.approx(result["scores"]["in_sample"]["loss"], rel=1e-3)


def test_change_checkpoint_gives_stored_scores_and_parameter_order(train, tmp_path):
    checkpoint = tmp_path / "last.ckpt"
    checkpoint.write_bytes(lzma.decompress((FIXTURES / "change/last.ckpt.xz").read_bytes()))
    parameter_names = [name for name, _ in load_detector(checkpoint).named_parameters()]
    assert parameter_names == read_json(FIXTURES / "change/parameter_order.json")
    data = ("data=pairs", f"data.root={FIXTURES}/pairs", "data.image_size=64", "data.batch_size=2")
    run = train("model=dr_tanet", "fit=none", f"weights={checkpoint}", "trainer.accelerator=cpu", *data)
    assert_scores_match(run.result["scores"], read_json(FIXTURES / "change/result.json")["scores"])


@pytest.mark.parametrize("name", FITTED_MODELS)
def test_fitted_model_gives_released_predictions(name, recall):
    directory = FIXTURES / "recall" / name
    run = recall(f"fitted={directory}/model.json", f"videos={FIXTURES}/videos")
    for table in ("traces", "predictions"):
        expected = pd.read_csv(directory / f"expected_{table}.csv")
        pd.testing.assert_frame_equal(
            run.read_table(table)[expected.columns], expected, rtol=1e-3, check_dtype=False
        )


@pytest.mark.parametrize("kind", ["saliency", "change", "recall"])
def test_every_result_appears_in_comparison(kind, tmp_path):
    status, output = call_main("compare", FIXTURES / kind, "--out", tmp_path, render_figures=False)
    assert status == 0, output
    assert "Failed" not in output
    table = pd.read_csv(tmp_path / "comparison.csv")
    for path in (FIXTURES / kind).rglob("result.json"):
        scores = RESULT_FORMAT.read_json(path)["scores"]
        assert scores == read_json(path)["scores"]
        for split, score, column in (
            ("in_sample", "loss", "loss_in"),
            ("test", "loss", "loss"),
            ("model", "mse", "mse"),
        ):
            if split in scores:
                assert np.isclose(table[column], scores[split][score]).any(), path


def resume_sweep(app, name, tmp_path, status):
    directory = shutil.copytree(FIXTURES / name, tmp_path / name)
    return app(*(directory / "command.txt").read_text().split(), directory=directory, status=status)


def test_half_finished_training_sweep_completes(train, tmp_path):
    sweep = resume_sweep(train, "train_sweep", tmp_path, status=1)
    assert (sweep.directory / "0/result.json").read_bytes() == (
        FIXTURES / "train_sweep/0/result.json"
    ).read_bytes()
    assert "model.leak" in read_json(sweep.directory / "1/failure.json")["error"]
    for job, expected in read_json(FIXTURES / "train_sweep/expected_scores.json").items():
        assert_scores_match(read_json(sweep.directory / job / "result.json")["scores"], expected)
    stored_epoch = pd.read_csv(FIXTURES / "train_sweep/2/metrics.csv")
    assert sweep.read_table("2/metrics")["elapsed_s"][0] == stored_epoch["elapsed_s"][0]


def test_half_finished_recall_sweep_completes(tmp_path, cache_dir, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_dir))
    sweep = resume_sweep(App("recall", tmp_path), "recall_sweep", tmp_path, status=0)
    assert sweep.results[0] == read_json(FIXTURES / "recall_sweep/0/result.json")
    assert sweep.results[1]["scores"]["model"]["r2"] > 0.5


def test_migrations_run_from_the_stored_format():
    file_format = FileFormat(
        [lambda record: record | {"a": 1}, lambda record: record | {"b": record["a"] + 1}]
    )
    path = Path("stored.json")
    assert file_format.migrate_record({"format": 1}, path) == {"format": 3, "a": 1, "b": 2}
    assert file_format.migrate_record({"format": 2, "a": 5}, path) == {"format": 3, "a": 5, "b": 6}
    for record, message in (({"format": 4}, "Upgrade"), ({"format": 2}, "lacks 'a'"), ([], "not written")):
        with pytest.raises(UserError, match=message):
            file_format.migrate_record(record, path)
