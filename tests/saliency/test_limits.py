import pytest
import torch
from support.commands import TINY_SCHEDULE

from tempolab.errors import UserError
from tempolab.saliency import scoring
from tempolab.saliency.data.fading_objects import FadingObjects
from tempolab.saliency.data.stimuli import Split, Stimuli
from tempolab.saliency.fit.closed_form import partition_outputs
from tempolab.saliency.loading import load
from tempolab.saliency.networks import architectures, limits, matrices
from tempolab.saliency.networks.limits import MAX_ACTIVATION_COUNT
from tempolab.saliency.networks.network import get_microbatch_size
from tempolab.saliency.reference_budget import is_observer_affordable
from tempolab.saliency.references import PixelMean


@pytest.mark.parametrize(
    ("builder", "arguments"),
    [
        ("res", ((10, 10), 10_001)),
        ("res", ((10, 10), [8_000, 8_000])),
        ("res", ((128, 128), 4_000)),
        ("mod_res", ((10, 10), 5_001, 0.14, 0.3, 0.15)),
        ("conv_res", (10_001, 3)),
        ("cnn_res", ((128, 128), [16, 32], [5, 3], 1_000)),
        ("ngrc", ((128, 128), 3)),
        ("rnn", ((10, 10), [3_000, 3_000])),
        ("cnn", ([5_000, 5_000], [3, 3], 2)),
    ],
)
def test_network_size_limit_precedes_sampling(builder, arguments, monkeypatch):
    monkeypatch.setitem(matrices.MATRIX_SAMPLERS, "orthogonal", None)
    with pytest.raises(UserError, match="the limit is"):
        getattr(architectures, builder)(*arguments)


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"batch_size": 100_001}, "data.batch_size"),
        ({"training_batch_size": 100_001}, "data.training_batch_size"),
        ({"frame_size": (129, 128)}, "data.frame_size"),
        ({"frame_size": (8_192, 2)}, "data.frame_size"),
        ({"steps": 10_001, "batch_size": 1}, "data.steps"),
    ],
)
def test_data_size_limit(options, key):
    with pytest.raises(UserError, match=key):
        FadingObjects({"size": [6, 2]}, **options)


def test_closed_form_feature_limit():
    with pytest.raises(UserError, match="at most 5,000 features"):
        partition_outputs(architectures.ngrc((24, 24), 3))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("export_states=true", "data.frame_size=[64,64]"), "export_states=true would write"),
        (("data.steps=500", "data.frame_size=[128,128]", "data.batch_size=1"), "One sequence has"),
    ],
)
def test_combined_size_limits_precede_training(train, overrides, message):
    assert message in train.run_expecting_error("model=conv_res", *overrides)


def test_microbatch_activation_limit():
    frames = torch.empty(500, 10, 10, 10)
    microbatch_size = get_microbatch_size(architectures.conv_res(600, 3), frames)
    assert microbatch_size * frames[0].numel() * 600 <= MAX_ACTIVATION_COUNT


def test_chunked_scoring_matches_whole_batch(monkeypatch):
    batches = [Stimuli(Split()).generate_batch(50, [0])]
    expected = scoring.score_network(PixelMean(), batches)
    monkeypatch.setattr(scoring, "MAX_SCORED_PIXEL_COUNT", 20_000)
    chunk_sizes = []
    actual = scoring.score_network(PixelMean(), batches, chunk_sizes.append)
    assert chunk_sizes == [20, 20, 10]
    assert actual.iou == expected.iou
    assert actual.loss == pytest.approx(expected.loss)


def test_observer_budget():
    default_run_cost = 3_400_000 * 10 * 101  # model=res at 64×64, per scored sequence
    assert not is_observer_affordable(Stimuli(Split(), (64, 64)), 5_000, default_run_cost)
    assert is_observer_affordable(Stimuli(Split(), (16, 16)), 5_000, 365_000 * 10 * 101)
    assert is_observer_affordable(Stimuli(Split()), 1, 0)


def test_omitted_observer_notice_and_explicit_run(train):
    data = ("data.frame_size=[12,12]", "data.out_of_sample=null", "shifts=true", *TINY_SCHEDULE)
    run = train("model=pixel_mean", *data)
    assert list(run.result["references"]) == ["pixel_mean"]
    assert run.result["omitted_references"]["observer"][0] == "in_sample"
    assert "run model=observer" in (run.directory / "report.html").read_text()
    assert "Scoring shifts" in run.output
    result = train("model=observer", *data).result
    assert result["references"]["observer"] == result["scores"]
    assert result["shifts"][0]["model"]["mean_iou"] == 1
    assert "omitted_references" not in result


def test_checkpoint_loading_ignores_size_limits(train, monkeypatch):
    stored = train("model.units=20", "fit=none", *TINY_SCHEDULE)
    monkeypatch.setattr(limits, "MAX_UNIT_COUNT", 10)
    monkeypatch.setattr(limits, "MAX_WEIGHT_COUNT", 10)
    assert load(stored.checkpoint).readout.weight.shape == (100, 20)
    assert (
        train("fit=none", f"weights={stored.checkpoint}", *TINY_SCHEDULE).result["scores"]
        == stored.result["scores"]
    )
    assert "the limit is 10" in train.run_expecting_error("model.units=20")
