import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from support.commands import CLIP_DIRECTORY, requires_data
from support.footage import draw_scene, write_video
from timm.layers import resample_abs_pos_embed

from tempolab.errors import UserError
from tempolab.recall.backbones import choose_backbone
from tempolab.recall.extraction import Extractor, networks
from tempolab.recall.extraction.activations import compute_activation_distances
from tempolab.recall.extraction.openvino_backend import OpenVinoBackend
from tempolab.recall.extraction.torch_backend import TorchBackend
from tempolab.records.cache import Cache
from tempolab.video import sampling
from tempolab.video.sampling import Samples


def compute_reference_activations(kind, network, images):
    """Each architecture's forward pass, written out."""
    if kind == "alexnet":
        features = [network.features[:end](images) for end in (2, 3, 5, 6, 8, 10, 12, 13)]
        return features + [
            network.classifier[:end](network.avgpool(features[-1]).flatten(1)) for end in (3, 6, 7)
        ]
    if kind == "resnet18":
        layers = [network.conv1(images)]
        features = network.maxpool(network.bn1(layers[0]).relu())
        stages = [
            network.layer1,
            network.layer2,
            network.layer3,
            network.layer4,
            network.global_pool,
            network.fc,
        ]
    else:
        features = network.bn1(network.conv_stem(images))
        layers = [features]
        head = torch.nn.Sequential(network.conv_head, network.bn2)
        stages = [*network.blocks, head, network.global_pool, network.classifier]
    for stage in stages:
        features = stage(features)
        layers.append(features)
    return layers


@torch.no_grad()
def compute_reference_trace(kind, network, path, size):
    frames = torch.from_numpy(np.stack(list(Samples(path, 1, size)))).permute(0, 3, 1, 2) / 255
    images = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(frames)
    layers = compute_reference_activations(kind, network.eval(), images)
    return torch.stack([layer.double().diff(dim=0).flatten(1).norm(dim=1) for layer in layers], 1).numpy()


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("videos") / "a.mp4", seconds=6, rate=5)


@requires_data
@pytest.mark.parametrize(
    ("kind", "name"), [("resnet18", "resnet18.tv_in1k"), ("effnet_b0", "efficientnet_b0.ra_in1k")]
)
def test_pretrained_traces_match_reference_forward_pass(kind, name, recall):
    network = timm.create_model(name, pretrained=True)
    traces = recall(f"backbone={kind}", f"videos={CLIP_DIRECTORY}").read_table("traces")
    assert traces["video"].nunique() == 3
    for clip, rows in traces.groupby("video"):
        expected = compute_reference_trace(kind, network, CLIP_DIRECTORY / clip, 224)
        np.testing.assert_allclose(rows["distance"], expected.ravel(), rtol=1e-4)
        assert rows["time_s"].unique().tolist() == list(range(1, len(expected) + 1))


@pytest.mark.parametrize("kind", ["alexnet", "effnet_b4", "effnet_b7"])
def test_local_weights_match_reference_forward_pass(kind, video, tmp_path):
    torch.manual_seed(0)
    cache = Cache(tmp_path)
    name = choose_backbone(kind, cache).architecture.timm_name
    network = timm.create_model(name) if name else torchvision.models.alexnet()
    save_file(network.state_dict(), tmp_path / "w.safetensors")
    backbone = choose_backbone(kind, cache, str(tmp_path / "w.safetensors"), image_size=64)
    actual = compute_torch_trace(backbone, Samples(video, 1, 64))
    np.testing.assert_allclose(
        actual[:, : len(backbone.layer_names)], compute_reference_trace(kind, network, video, 64), rtol=1e-3
    )


def test_backend_and_batch_size_invariance(video, cache_dir):
    cache = Cache(cache_dir)
    frames = list(Samples(video, 1, 224))
    backbone = choose_backbone("resnet18", cache)
    default = backbone.load("cpu", cache).backend
    assert isinstance(default, OpenVinoBackend) == bool(find_spec("openvino"))
    devices = ["cpu", *["cuda"] * torch.cuda.is_available()]
    torch_backends = [
        TorchBackend(networks.build_feature_extractor(backbone), torch.device(device), size)
        for device in devices
        for size in (1, 4)
    ]
    first, *rest = (compute_backend_trace(backend, frames) for backend in (default, *torch_backends))
    for other in rest:
        np.testing.assert_allclose(other, first, rtol=1e-4)


def test_timm_layers_and_provenance(video, recall):
    keys = ("backbone=timm", "backbone.weights=random", "backbone.image_size=64", f"videos={video.parent}")
    run = recall(*keys, "backbone.name=resnet10t")
    assert run.result["layers"] == ["act1", "layer1", "layer2", "layer3", "layer4", "output"]
    assert (run.read_table("traces")["distance"] > 0).all()
    provenance_keys = {"source", "fps", "format", "backbone", "weights", "image_size", "normalisation"}
    preprocessing_keys = {"trim.start_s", "trim.end_s", "crop", "gaze_window", "untagged_matrix"}
    assert set(run.result["traces"]) == provenance_keys | preprocessing_keys
    assert "Did you mean 'resnet10t'" in recall.run_expecting_error(*keys, "backbone.name=resnett10t")


def compute_backend_trace(backend, frames):
    return np.array([measurement.distances for measurement in compute_activation_distances(backend, frames)])


def compute_torch_trace(backbone, frames):
    backend = TorchBackend(networks.build_feature_extractor(backbone), torch.device("cpu"))
    return compute_backend_trace(backend, frames)


@torch.no_grad()
def compute_timm_trace(network, frames):
    """The distances of timm's intermediate features, and of a plain forward pass."""
    normalize = torchvision.transforms.Normalize(
        network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
    )
    images = normalize(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 255)
    layers = [*network.eval().forward_intermediates(images, intermediates_only=True), network(images)]
    return torch.stack([layer.double().diff(dim=0).flatten(1).norm(dim=1) for layer in layers], 1).numpy()


@pytest.mark.parametrize(
    ("name", "size", "stage_count"),
    [
        ("pit_ti_224", 64, 3),
        ("coat_tiny", 64, 4),
        ("crossvit_tiny_240", 96, 6),
        ("tnt_s_patch16_224", 32, 12),
        ("mvitv2_tiny", 64, 4),
        ("twins_pcpvt_small", 64, 4),
    ],
)
def test_timm_families_without_stage_modules(name, size, stage_count, video, tmp_path):
    network = timm.create_model(name, img_size=size)
    torch.save(network.state_dict(), tmp_path / "w.pt")
    backbone = choose_backbone("timm", Cache(tmp_path), str(tmp_path / "w.pt"), size, name)
    assert backbone.layer_names == [*(f"stage{index + 1}" for index in range(stage_count)), "output"]
    frames = list(Samples(video, 0.5, size))
    actual = compute_torch_trace(backbone, frames)
    np.testing.assert_allclose(actual, compute_timm_trace(network, frames), rtol=1e-3)


def test_swin_checkpoint_passes_through_the_timm_filter(video, tmp_path):
    name = "swin_tiny_patch4_window7_224"
    network = timm.create_model(name)
    # The original checkpoints store buffers that timm no longer does.
    save_file(network.state_dict() | dict(network.named_buffers()), tmp_path / "w.safetensors")
    backbone = choose_backbone("timm", Cache(tmp_path), str(tmp_path / "w.safetensors"), name=name)
    assert backbone.layer_names == ["layers.0", "layers.1", "layers.2", "layers.3", "output"]
    frames = list(Samples(video, 0.25, 224))
    actual = compute_torch_trace(backbone, frames)
    np.testing.assert_allclose(actual, compute_timm_trace(network, frames), rtol=1e-3)


def test_dinov2_position_embedding_is_resized(video, tmp_path):
    name = "vit_small_patch14_dinov2"
    weights = timm.create_model(name).state_dict()  # for 518 pixels
    save_file(weights, tmp_path / "w.safetensors")
    network = timm.create_model(name, img_size=224)
    network.load_state_dict(weights | {"pos_embed": resample_abs_pos_embed(weights["pos_embed"], [16, 16])})
    backbone = choose_backbone("timm", Cache(tmp_path), str(tmp_path / "w.safetensors"), 224, name)
    assert backbone.layer_names == [*(f"blocks.{index}" for index in range(12)), "output"]
    frames = list(Samples(video, 0.25, 224))
    actual = compute_torch_trace(backbone, frames)
    np.testing.assert_allclose(actual[:, -1], compute_timm_trace(network, frames)[:, -1], rtol=1e-3)


def test_intermediate_features_match_across_backends(video, tmp_path):
    cache = Cache(tmp_path)
    backbone = choose_backbone("timm", cache, "random", 64, "pit_ti_224")
    frames = list(Samples(video, 1, 64))
    actual = compute_backend_trace(backbone.load("cpu", cache).backend, frames)
    np.testing.assert_allclose(actual, compute_torch_trace(backbone, frames), rtol=1e-3)


def test_timm_network_without_features_is_refused(tmp_path, monkeypatch):
    network = timm.create_model("test_vit")
    network.feature_info = []
    monkeypatch.delattr(type(network), "forward_intermediates")
    monkeypatch.setattr(timm, "create_model", lambda name: network)
    with pytest.raises(UserError, match="test_vit: timm gives no intermediate features"):
        choose_backbone("timm", Cache(tmp_path), "random", name="test_vit")


def test_timm_weights_with_a_missing_key_are_refused(tmp_path):
    weights = timm.create_model("test_vit").state_dict()
    del weights["norm.weight"]
    save_file(weights, tmp_path / "w.safetensors")
    backbone = choose_backbone("timm", Cache(tmp_path), str(tmp_path / "w.safetensors"), name="test_vit")
    with pytest.raises(UserError, match="does not hold a state dict for test_vit"):
        networks.build_feature_extractor(backbone)


def test_cached_timm_trace_imports_no_torch(video, tmp_path):
    script = f"""
import sys
from pathlib import Path
from tempolab.recall.backbones import choose_backbone
from tempolab.recall.extraction.extractor import Extractor
from tempolab.records.cache import Cache

cache = Cache({str(tmp_path)!r})
backbone = choose_backbone("timm", cache, "random", 64, "test_vit")
Extractor(backbone, cache, device="cpu").extract_trace(Path({str(video)!r}))
"""
    exec(script, {})
    subprocess.run([sys.executable, "-c", script + "assert 'torch' not in sys.modules"], check=True)


def test_trace_cache_invalidation(video, tmp_path, monkeypatch):
    cache = Cache(tmp_path / "cache")
    path = tmp_path / "a.mp4"
    pixels = Extractor(choose_backbone("pixels", cache, image_size=32), cache)

    def extract_and_count_entries(extractor, path):
        extractor.extract_trace(path)
        return len(list(cache.directory.glob("traces/*.npz")))

    shutil.copy(video, path)
    assert extract_and_count_entries(pixels, video) == extract_and_count_entries(pixels, path) == 1
    assert extract_and_count_entries(replace(pixels, fps=2), path) == 2
    assert (
        extract_and_count_entries(
            replace(pixels, backbone=choose_backbone("pixels", cache, image_size=48)), path
        )
        == 3
    )
    original_stat = path.stat()
    write_video(path, seconds=6, rate=5, draw=lambda time, size: draw_scene(time, size, variant=1))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert extract_and_count_entries(pixels, path) == 4
    monkeypatch.setattr(sampling, "FORMAT", -1)
    assert extract_and_count_entries(replace(pixels), path) == 5

    weights = tmp_path / "w.pt"
    cache_keys = []
    for content in (b"one", b"two"):
        weights.write_bytes(content)
        cache_keys.append(choose_backbone("resnet18", cache, str(weights)).get_cache_key())
    assert cache_keys[0] != cache_keys[1]


def test_corrupt_cache_entries_are_recomputed(video, tmp_path):
    cache = Cache(tmp_path)
    extractor = Extractor(choose_backbone("pixels", cache, image_size=32), cache)
    expected = extractor.extract_trace(video).distances
    for corrupt_content in (
        lambda content: content[: len(content) // 2],
        lambda content: content[:300] + b"x" * 9 + content[309:],
        lambda _: b"",
    ):
        for entry in tmp_path.glob("*/*"):
            entry.write_bytes(corrupt_content(entry.read_bytes()))
        assert np.array_equal(extractor.extract_trace(video).distances, expected)
