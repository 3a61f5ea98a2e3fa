import time
from copy import deepcopy
from functools import partial

import pytest
import torch
from pytorch_lightning import Trainer
from support.commands import TINY_SCHEDULE
from support.fits import assert_equal_fits, create_fit
from support.models import MODELS, build_model

from tempolab.saliency.data.fading_objects import FadingObjects
from tempolab.saliency.metrics import compute_weighted_loss
from tempolab.saliency.module import SaliencyModule
from tempolab.saliency.networks.network import Network
from tempolab.saliency.objective import DeviceStimuli
from tempolab.training.checkpoints import LAST_CHECKPOINT, read_checkpoint
from tempolab.training.device_loop import run_fits
from tempolab.training.executors import CudaExecutor
from tempolab.training.graphs import capture_cuda_graph
from tempolab.training.runner import create_task
from tempolab.training.streams import BatchDataModule

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def create_data(**options):
    return FadingObjects({"size": [6, 2]}, frame_size=(6, 10), **options)


def compute_gradient(network, loss):
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    return torch.cat([part.flatten().cpu() for part in torch.autograd.grad(loss, weights)])


@pytest.mark.parametrize("model", MODELS)
def test_gpu_outputs_and_gradients_match_cpu(model):
    network = build_model(model)
    frames, targets = create_data(batch_size=4).get_batch("test", "in_sample", 0)
    gpu_network = deepcopy(network).cuda()
    expected = network(frames)
    actual = gpu_network(frames.cuda())
    torch.testing.assert_close(actual.cpu(), expected, atol=5e-3, rtol=0)
    expected_gradient = compute_gradient(network, compute_weighted_loss(expected, targets))
    assert (
        compute_gradient(gpu_network, compute_weighted_loss(actual, targets.cuda())) - expected_gradient
    ).norm() < 0.03 * expected_gradient.norm()


@pytest.mark.parametrize("model", MODELS)
def test_bfloat16_graph_replay_matches_float32_gradient(model):
    network = build_model(model).cuda()
    first, second = (create_data().get_batch("train", "in_sample", index, "cuda") for index in (0, 1))
    expected_gradient = compute_gradient(network, compute_weighted_loss(network(second[0]), second[1]))
    with torch.autocast("cuda", torch.bfloat16):
        replayed = capture_cuda_graph(network, compute_weighted_loss, first)(*second)
    assert (compute_gradient(network, replayed) - expected_gradient).norm() < 0.05 * expected_gradient.norm()


@pytest.mark.filterwarnings("error:.*AccumulateGrad")
@pytest.mark.parametrize("accumulation_count", [1, 2])
def test_training_matches_reference_loop(accumulation_count):
    data = create_data(batch_size=20, batches_per_epoch=4)
    network = build_model("deep_res2")
    reference = deepcopy(network).cuda()
    disabled_features = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    module = SaliencyModule(network, 10)
    Trainer(max_epochs=1, devices=1, accumulate_grad_batches=accumulation_count, **disabled_features).fit(
        module, datamodule=BatchDataModule(create_task(data).create_batch_source())
    )
    assert bool(module.replay_graph) == (accumulation_count == 1)
    adam = torch.optim.Adam(reference.parameters(), eps=1e-7)
    for batch_count, (frames, targets) in enumerate(data.iterate_training_batches(80, "cuda"), 1):
        (compute_weighted_loss(reference(frames), targets) / accumulation_count).backward()
        if batch_count % accumulation_count == 0:
            adam.step()
            adam.zero_grad()
    torch.testing.assert_close(network.readout.weight, reference.readout.weight.cpu(), atol=2e-5, rtol=0)


def test_gpu_batches_match_cpu():
    data = create_data(sensor_noise=0.1)
    expected, actual = (data.get_batch("train", "in_sample", 0, device) for device in ("cpu", "cuda"))
    torch.testing.assert_close(actual, expected, check_device=False)


@pytest.mark.parametrize("key", ["trainer.accelerator=cuda:{}", "trainer.devices=[{}]"])
def test_gpu_index_selects_training_and_scoring_device(train, key):
    index = torch.cuda.device_count() - 1
    input_devices = set()

    def record_device(layer, inputs):
        if isinstance(layer, Network):
            input_devices.add((layer.training, inputs[0].device))

    with torch.nn.modules.module.register_module_forward_pre_hook(record_device):
        train(*TINY_SCHEDULE, "model.units=20", key.format(index))
    assert input_devices == {(training, torch.device("cuda", index)) for training in (True, False)}
    assert not torch.distributed.is_initialized()
    assert key.split("=")[0] in train.run_expecting_error(*TINY_SCHEDULE, key.format(index + 1))


@pytest.mark.parametrize(
    "keys",
    [
        "trainer.precision=auto",
        "trainer.precision=bf16-true",
        "trainer.precision=16-mixed",
        "trainer.detect_anomaly=true",
        "trainer.accumulate_grad_batches=2",
    ],
)
def test_resume_inside_an_epoch_equals_uninterrupted_run_on_a_gpu(train, keys):
    job = ("model=deep_res2", "model.units=[20,20]", "model.dropout=0.2", "fit.linear_decay=true", keys)
    job += ("data.batch_size=16", "data.batches_per_epoch=6", "data.test_batches=1", "trainer.max_epochs=2")
    stopped = train(*job, "trainer.max_steps=2")
    resumed = train(f"resume={stopped.checkpoint}", "trainer.max_steps=-1")
    actual, expected = (read_checkpoint(run.checkpoint)["state_dict"] for run in (resumed, train(*job)))
    assert torch.equal(actual["network.readout.weight"], expected["network.readout.weight"])


create_gpu_fit = partial(create_fit, accelerator="cuda", precision="auto")


@pytest.mark.parametrize("model", MODELS)
def test_step_graph_matches_eager_step(monkeypatch, model):
    options = {"precision": 32, "gradient_clip_val": 0.1}
    actual = create_gpu_fit(build_model(model), **options).run()
    assert not actual.context.history.notices
    monkeypatch.setattr("tempolab.training.device_step.CudaExecutor", partial(CudaExecutor, use_graphs=False))
    expected = create_gpu_fit(build_model(model), **options).run()
    assert (actual.weights - expected.weights).abs().mean() < 2e-5
    assert actual.metrics.filter(like="loss").to_numpy() == pytest.approx(
        expected.metrics.filter(like="loss").to_numpy(), rel=1e-3
    )


def test_side_by_side_fits_equal_single_fits_on_a_gpu():
    fits = [create_gpu_fit(seed=seed, max_epochs=20) for seed in range(16)]
    assert not run_fits([fit.create_device_fit() for fit in fits])
    for seed, fit in enumerate(fits):
        assert_equal_fits(fit, create_gpu_fit(seed=seed, max_epochs=20).run())


def test_final_loss_is_within_the_cpu_spread_over_seeds():
    def compute_final_losses(create, **options):
        fits = (create(seed=seed, max_epochs=60, lr=1e-2, **options).run() for seed in range(6))
        return torch.tensor([fit.metrics["in_sample/loss"].tail(10).mean() for fit in fits])

    expected = compute_final_losses(create_fit, batches="host")
    assert expected.min() < compute_final_losses(create_gpu_fit).mean() < expected.max()


def test_killed_run_resumes_to_the_same_weights_on_a_gpu(train, tmp_path):
    job = ("model.units=20", "model.dropout=0.2", "data.batch_size=16", "data.test_batches=1")
    job += ("trainer.max_epochs=500",)
    checkpoint = tmp_path / "killed" / LAST_CHECKPOINT
    process = train.start(*job, directory=tmp_path / "killed")
    while not checkpoint.exists():
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    process.communicate()
    assert read_checkpoint(checkpoint)["epoch"] < 499
    runs = (train(f"resume={checkpoint}"), train(*job))
    actual, expected = (read_checkpoint(run.checkpoint)["state_dict"] for run in runs)
    assert torch.equal(actual["network.readout.weight"], expected["network.readout.weight"])


def test_failed_capture_gives_the_same_result(monkeypatch):
    expected = create_gpu_fit().run()
    draw_batch = DeviceStimuli.draw_batch

    def draw_and_synchronize(stimuli, size):
        batch = draw_batch(stimuli, size)
        batch[0].sum().item()  # not allowed during capture
        return batch

    monkeypatch.setattr(DeviceStimuli, "draw_batch", draw_and_synchronize)
    actual = create_gpu_fit().run()
    assert "capture failed" in actual.context.history.notices[0]
    assert_equal_fits(actual, expected)
