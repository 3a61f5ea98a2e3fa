"""Seeded combinations of `trainer.*`, `fit`, `resume` and `weights`, against a plain PyTorch loop."""

import math
import random
from dataclasses import dataclass

import pytest
import torch
from hydra.utils import instantiate
from support.commands import App

from tempolab.saliency.metrics import compute_weighted_loss
from tempolab.training.checkpoints import load_weights, read_checkpoint

SEEDS = range(11, 31)  # the last test checks what they cover
BATCH_COUNT = 4
LEARNING_RATE = 0.02
JOB = (
    "model.units=12",
    "data.batch_size=8",
    f"data.batches_per_epoch={BATCH_COUNT}",
    "data.test_batches=1",
    "data.steps=4",
    "trainer.accelerator=cpu",
)
DTYPES = {"32-true": torch.float32, "64-true": torch.float64, "bf16-true": torch.bfloat16}
EPOCH_OPTIONS = {
    "accumulate_grad_batches": (2, 3),
    "gradient_clip_val": (0.01,),
    "limit_train_batches": (3, 0.5),
    "limit_val_batches": (0.5,),
    "check_val_every_n_epoch": (2,),
    "num_sanity_val_steps": (2,),
}
UNSUPPORTED_OPTIONS = (("fast_dev_run", True), ("overfit_batches", 1), ("precision", "16-true"))
LIMITS = (
    {"max_epochs": 2},
    {"max_epochs": 3},
    {"max_epochs": 4, "max_steps": 7},
    {"max_epochs": -1, "max_steps": 6},
    {"max_epochs": 3, "max_time": "00:00:00:00"},
)


@dataclass
class SampledSettings:
    fit: str
    sources: tuple[str, ...]
    trainer: dict

    @property
    def is_valid(self):
        if any(option in self.trainer.items() for option in UNSUPPORTED_OPTIONS) or len(self.sources) > 1:
            return False
        # A fit without epochs satisfies any upper limit, and can use no other key.
        uses_epochs = "resume" in self.sources or set(self.trainer) - {"max_epochs", "max_steps", "max_time"}
        return self.fit == "adam" or not uses_epochs


def sample_settings(seed):
    rng = random.Random(seed)
    fit = rng.choice(["adam", "adam", "closed_form", "none"])
    sources = rng.choice(
        [(), (), ("resume",), ("resume",), ("weights",), ("weights",), ("resume", "weights")]
    )
    trainer = dict(rng.choice(LIMITS))
    if fit == "adam" or rng.random() < 0.5:
        trainer["precision"] = rng.choice(list(DTYPES))
        trainer |= {key: rng.choice(values) for key, values in EPOCH_OPTIONS.items() if rng.random() < 0.5}
    if rng.random() < 0.15:
        trainer.update([rng.choice(UNSUPPORTED_OPTIONS)])
    return SampledSettings(fit, sources, trainer)


@pytest.fixture(scope="module")
def source_checkpoint(tmp_path_factory):
    """One finished epoch."""
    train = App("train", tmp_path_factory.mktemp("source"))
    return train(*JOB, f"fit.lr={LEARNING_RATE}", "trainer.max_epochs=1", "trainer.precision=32").checkpoint


def train_reference(network, data, options, resumed):
    """Trains as `options` say. Returns the step count, and the validation loss or NaN by epoch."""
    dtype = DTYPES[options["precision"]]
    weights = [weight for weight in network.to(dtype).parameters() if weight.requires_grad]
    clip_norm = options.get("gradient_clip_val")
    optimizer = torch.optim.AdamW(weights, LEARNING_RATE, eps=1e-7, weight_decay=0, fused=not clip_norm)
    step_count = 0
    epoch = 0
    if resumed:
        optimizer.load_state_dict(resumed["optimizer_states"][0])
        step_count = BATCH_COUNT
        epoch = 1
    max_steps = step_count + 1 if "max_time" in options else options.get("max_steps")
    limit = options.get("limit_train_batches", 1.0)
    batch_count = limit if isinstance(limit, int) else int(limit * BATCH_COUNT)
    group_size = options.get("accumulate_grad_batches", 1)
    validation_losses = {}
    while epoch != options["max_epochs"] and step_count != max_steps:
        for index in range(batch_count):
            frames, targets = data.get_batch("train", "in_sample", epoch * BATCH_COUNT + index)
            (compute_weighted_loss(network(frames.to(dtype)).float(), targets) / group_size).backward()
            if (index + 1) % group_size == 0 or index + 1 == batch_count:
                if clip_norm:
                    torch.nn.utils.clip_grad_norm_(weights, clip_norm)
                optimizer.step()
                optimizer.zero_grad()
                step_count += 1
            if step_count == max_steps:
                break
        batch = data.get_batch("validate", "out_of_sample", epoch)
        frames, targets = (part[: int(len(part) * options.get("limit_val_batches", 1))] for part in batch)
        epoch += 1
        validation_losses[epoch] = math.nan
        is_due = index + 1 == batch_count or "max_time" in options
        if is_due and epoch % options.get("check_val_every_n_epoch", 1) == 0:
            validation_losses[epoch] = compute_weighted_loss(
                network(frames.to(dtype)).float(), targets
            ).item()
    return step_count, validation_losses


@pytest.mark.parametrize("seed", SEEDS)
def test_settings_are_refused_or_used(seed, train, source_checkpoint, tmp_path):
    sample = sample_settings(seed)
    keys = [*JOB, f"fit={sample.fit}", *(f"trainer.{key}={value}" for key, value in sample.trainer.items())]
    keys += [f"{source}={source_checkpoint}" for source in sample.sources]
    keys += {"adam": [f"fit.lr={LEARNING_RATE}"], "closed_form": ["fit.sequences=64"], "none": []}[sample.fit]
    if not sample.is_valid:
        message = train.run_expecting_error(*keys)
        assert any(key.partition("=")[0] in message for key in keys[len(JOB) :])
        assert not list(tmp_path.rglob("*.ckpt"))
        return

    run = train(*keys)
    config = run.result["config"]
    assert (run.directory / "report.html").exists()
    assert config["fit"]["name"] == sample.fit
    assert sample.trainer.items() <= config["trainer"].items()
    data = instantiate(config["data"], seed=config["seed"], _convert_="all")
    torch.manual_seed(config["seed"])
    expected = instantiate(config["model"], _convert_="all")
    source = read_checkpoint(source_checkpoint)
    if sample.sources:
        load_weights(expected, source)
    checkpoint = read_checkpoint(run.checkpoint)
    if sample.fit == "adam":
        resumed = source if "resume" in sample.sources else None
        step_count, expected_losses = train_reference(expected, data, sample.trainer, resumed)
        assert checkpoint["global_step"] == step_count
        history = run.read_table("metrics").set_index("epoch").reindex(columns=["out_of_sample/loss"])
        assert list(history.index) == list(range(1, max(expected_losses) + 1))
        actual_losses = history["out_of_sample/loss"][list(expected_losses)].to_dict()
        assert actual_losses == pytest.approx(expected_losses, rel=1e-4, nan_ok=True)
    actual_weight = checkpoint["state_dict"]["network.readout.weight"]
    if sample.fit == "closed_form":
        assert not torch.equal(actual_weight, expected.readout.weight)
    else:
        torch.testing.assert_close(actual_weight, expected.readout.weight)

    load_weights(expected.float(), checkpoint)
    frames, targets = next(data.iterate_test_batches("in_sample"))
    expected_loss = compute_weighted_loss(expected.eval()(frames), targets).item()
    assert run.result["scores"]["in_sample"]["loss"] == pytest.approx(expected_loss, rel=1e-4)


def test_samples_cover_each_start_and_option():
    samples = [sample_settings(seed) for seed in SEEDS]
    valid_samples = [sample for sample in samples if sample.is_valid]
    assert len(valid_samples) < len(samples)
    assert {sample.fit for sample in valid_samples} == {"adam", "closed_form", "none"}
    trained_samples = [sample for sample in valid_samples if sample.fit == "adam"]
    assert {sample.sources for sample in trained_samples} == {(), ("resume",), ("weights",)}
    assert {sample.trainer["precision"] for sample in trained_samples} == set(DTYPES)
    assert {key for sample in trained_samples for key in sample.trainer} >= {
        *EPOCH_OPTIONS,
        "max_steps",
        "max_time",
    }
