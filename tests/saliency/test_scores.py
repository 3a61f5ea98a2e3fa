import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from pytorch_lightning import Trainer
from sklearn.metrics import jaccard_score, precision_score, recall_score
from torch.utils.data import DataLoader

from tempolab.errors import UserError
from tempolab.reports.saliency.plots import plot_learning_curves
from tempolab.saliency.data.fading_objects import FadingObjects
from tempolab.saliency.data.stimuli import Split, Stimuli
from tempolab.saliency.metrics import (
    StepwiseScores,
    compute_loss_and_counts,
    compute_weighted_loss,
)
from tempolab.saliency.module import SaliencyModule
from tempolab.saliency.networks.architectures import res
from tempolab.saliency.references import Observer, PixelMean
from tempolab.saliency.scoring import score_network


def compute_reference_loss(predictions, targets):
    return (torch.where(targets > 0, 1 / targets.mean(), 1) * (predictions - targets) ** 2).mean()


@given(st.integers(0, 1000))
def test_loss_and_scores_match_definitions(seed):
    torch.manual_seed(seed)
    predictions = torch.rand(6, 3, 4, 5, requires_grad=True)
    targets = (torch.rand(6, 3, 4, 5) < 0.3).float()
    actual = compute_weighted_loss(predictions, targets)
    expected = compute_reference_loss(predictions, targets)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, predictions) for loss in (actual, expected)))
    metric = StepwiseScores(3)
    for chunk in (slice(0, 2), slice(2, 6)):
        metric.update(
            *compute_loss_and_counts(predictions[chunk], targets[chunk], 1 / targets.mean()),
            len(targets[chunk]),
        )
    scores = metric.to_scores()
    predicted_masks = predictions > 0.5
    assert scores.loss == pytest.approx(expected.item(), rel=1e-5)
    assert scores.precision == pytest.approx(precision_score(targets.ravel(), predicted_masks.ravel()))
    assert scores.recall == pytest.approx(recall_score(targets.ravel(), predicted_masks.ravel()))
    by_step = [jaccard_score(targets[:, step].ravel(), predicted_masks[:, step].ravel()) for step in (1, 2)]
    assert scores.iou == pytest.approx(by_step)


def test_microbatched_step_matches_whole_batch():
    data = FadingObjects({"size": [6, 2]}, batch_size=10, batches_per_epoch=3)
    network = res((10, 10), 20)
    reference = res((10, 10), 20)
    reference.load_state_dict(network.state_dict())
    network.microbatch_pixel_count = 3000
    batches = list(data.iterate_training_batches(30))
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    options |= {"enable_model_summary": False}
    Trainer(max_epochs=1, accelerator="cpu", **options).fit(
        SaliencyModule(network, 10), DataLoader(batches, batch_size=None)
    )
    adam = torch.optim.Adam(reference.readout.parameters(), eps=1e-7)
    for frames, targets in batches:
        adam.zero_grad()
        compute_reference_loss(reference(frames), targets).backward()
        adam.step()
    torch.testing.assert_close(network.readout.weight, reference.readout.weight, atol=2e-5, rtol=0)


def test_reference_scores():
    stimuli = Stimuli(Split())
    batches = [stimuli.generate_batch(1000, [index]) for index in range(3)]
    baseline = score_network(PixelMean(), batches)
    assert baseline.mean_iou == pytest.approx(0.667, abs=0.004)
    assert baseline.loss == pytest.approx(0.155, abs=0.003)
    assert score_network(Observer(stimuli), batches[:1]).iou == (1,) * 9


def test_observer_matches_gaussian_posterior():
    stimuli = Stimuli(Split(size=(2, 1)), (3, 4), steps=4, sensor_noise=0.2)
    frames = stimuli.generate_batch(5, [0])[0]
    masks = (
        torch.from_numpy(stimuli.placements.get_masks(np.arange(len(stimuli.placements)))).flatten(1).double()
    )
    smoothing = torch.from_numpy(np.kron(*stimuli.smoothing))
    log_likelihood = 0
    for step in (1, 2):
        gains = 1 - step / 3 * masks
        covariance = gains[:, :, None] * (smoothing @ smoothing.T / 12) * gains[:, None]
        covariance += 0.04 * torch.eye(12)
        density = torch.distributions.MultivariateNormal(gains / 2, covariance)
        log_likelihood = log_likelihood + density.log_prob(frames[:, step].flatten(1)[:, None].double())
    expected = (log_likelihood.softmax(1) @ masks).float()
    torch.testing.assert_close(Observer(stimuli)(frames)[:, 2].flatten(1), expected, atol=1e-4, rtol=0)


def test_observer_rejects_unsupported_stimuli():
    with pytest.raises(UserError, match="does not apply"):
        Observer(Stimuli(Split(shape="triangle", size=(5, 5))))


def test_learning_curves_skip_epochs_without_validation():
    history = pd.DataFrame({"epoch": [1, 2, 3, 4]})
    for name in ("loss", "precision", "recall", "iou_1"):
        history[f"in_sample/{name}"] = 0.5
        history[f"out_of_sample/{name}"] = [np.nan, 0.4, np.nan, 0.3]
    figure = Figure()
    plot_learning_curves(figure, history, ["in_sample", "out_of_sample"])
    assert figure.axes[0].lines[1].get_xydata().tolist() == [[2, 0.4], [4, 0.3]]
