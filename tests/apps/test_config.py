"""A setting is typed, and is either applied or refused, whether it is on the command line or in a file."""

import json
import shutil

import pytest
import torch
from support.commands import PROJECT_ROOT, TINY_SCHEDULE, App

from tempolab.apps.api import compose_config
from tempolab.apps.targets import convert_target
from tempolab.apps.train import KEYS
from tempolab.apps.train_setup import prepare_training
from tempolab.apps.validation import LoggerConfig, convert_value
from tempolab.errors import UserError
from tempolab.recall.demo import create_demo_study
from tempolab.recall.extraction.preprocessing import Preprocessing
from tempolab.records.cache import Cache
from tempolab.training.checkpoints import read_checkpoint

SMALL = (*TINY_SCHEDULE, "model.units=20")
PIXELS = ("backbone=pixels", "backbone.image_size=32")
CUSTOM_NETWORK = """
from torch import nn

class Scaler(nn.Module):
    def __init__(self, size, bias: bool = True, dtype: "UndefinedName" = None, **options):
        super().__init__()
        assert len(size) == 2
        self.linear = nn.Linear(1, 1, bias=bias)

    def forward(self, frames):
        return self.linear(frames[..., None])[..., 0].sigmoid()
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return App("train", tmp_path_factory.mktemp("trained"))(*SMALL, "fit.linear_decay=off", "shifts=no")


@pytest.fixture(scope="module")
def model_path(tmp_path_factory, cache_dir):
    app = App("recall", tmp_path_factory.mktemp("fitted"), f"cache_dir={cache_dir}")
    run = app(*PIXELS, "dry_run=no", "sensitivity=off", "permutations=0", "controls=sum", "protocol=by_video")
    return run.directory / "model.json"


@pytest.fixture
def collected_configs(monkeypatch):
    """Collects the validated config of each job, which then stops."""
    configs = []

    def collect_config(config, *_):
        configs.append(config)
        raise UserError("stopped")

    def collect_train_config(*arguments, **options):
        collect_config(prepare_training(*arguments, **options).config)

    monkeypatch.setattr("tempolab.apps.train_job.prepare_training", collect_train_config)
    monkeypatch.setattr("tempolab.apps.recall_job.build_study", collect_config)
    return configs


def write_experiment(directory, text):
    """Returns the arguments that select an experiment file with `text`."""
    path = directory / "lab/experiment/custom.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"# @package _global_\n{text}")
    return "--config-dir", directory / "lab", "experiment=custom"


def assert_same_weights(actual_path, expected_path):
    actual = read_checkpoint(actual_path)["state_dict"]
    expected = read_checkpoint(expected_path)["state_dict"]
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert torch.equal(actual[name], value) if torch.is_tensor(value) else actual[name] == value


def test_boolean_strings_are_recorded_as_booleans(trained):
    assert trained.result["config"]["fit"]["linear_decay"] is False
    assert "shifts" not in trained.result


@pytest.mark.parametrize(
    ("arguments", "key", "expected"),
    [
        ("model.train_links=no model=deep_res2", "model.train_links", False),
        ("data.in_sample.rotate=off", "data.in_sample.rotate", False),
        ("trainer.deterministic=no", "trainer.deterministic", False),
        ("model=rnn model.units=5", "model.units", 5),
        ("fit.name=closed_form", "fit._target_", "tempolab.saliency.fit.methods.ClosedForm"),
        ("fit.name=closed_form", "fit.sequences", 20000),
        ("model=robust fit=adam", "fit.lr", 0.03),
        ("model=robust fit.lr=0.5", "fit.lr", 0.5),
    ],
)
def test_train_value_conversion(train, collected_configs, arguments, key, expected):
    assert "stopped" in train.run_expecting_error(*arguments.split())
    actual = collected_configs[0].to_dict()
    for name in key.split("."):
        actual = actual[name]
    assert actual == expected


@pytest.mark.parametrize("model", ["robust", "dr_tanet"])
def test_model_sets_adam_defaults_only(model):
    assert compose_config("train", KEYS, {"model": model}).values["fit"]["linear_decay"] is True
    assert set(compose_config("train", KEYS, {"model": model, "fit": "none"}).values["fit"]) == {
        "name",
        "_target_",
    }


def test_fit_file_without_target_selects_method_by_name(train, tmp_path, collected_configs):
    (tmp_path / "lab/fit").mkdir(parents=True)
    (tmp_path / "lab/fit/fast.yaml").write_text("name: adam\nlr: 0.01")
    train.run_expecting_error("--config-dir", tmp_path / "lab", "fit=fast")
    assert collected_configs[0].fit == {
        "name": "adam",
        "_target_": "tempolab.training.methods.Adam",
        "lr": 0.01,
    }


def test_freeze_encoders_no_leaves_encoders_trainable():
    model = convert_target("model", {"_target_": "tempolab.change.network.DRTANet", "freeze_encoders": "no"})
    assert model["freeze_encoders"] is False


@pytest.mark.parametrize(("value", "expected"), [("pilot", ("pilot",)), ([2027], ("2027",)), (None, ())])
def test_logger_tags_are_strings(value, expected):
    assert LoggerConfig.from_dict({"name": "wandb", "tags": value}).tags == expected


def test_unsupported_annotation_passes_the_value_through():
    assert convert_value("model.device", "cpu", torch.device) == "cpu"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("fit.name=sgd", "fit.name=sgd is not an option"),
        ("logger=wandb logger.name=my_run", "logger.run_name"),
        ("logger=wandb logger.upload_frames=maybe", "logger.upload_frames must be true or false"),
        ("fit=none trainer.max_epochs=many", "trainer.max_epochs must be an integer"),
        ("shifts=maybe", "shifts must be true or false"),
        ("fit.lr=true", "fit.lr must be a number"),
        ("model.leak=high", "model.leak must be a valid number"),
        ("model.seed=0.5", "model.seed must be a valid integer"),
        ("data.in_sample.kernel_size=big", "data.in_sample.kernel_size must be"),
        ("model.frame_size=[4,4]", "differs from data.frame_size"),
        ("model=robust fit=none fit.lr=0.1", "fit.lr=0.1 has no effect"),
        ("fit=closed_form trainer.gradient_clip_val=1", "trainer.gradient_clip_val=1 has no effect"),
        ("fit=none trainer.precision=bf16-mixed", "trainer.precision=bf16-mixed has no effect"),
        ("fit=closed_form model.dropout=0.5", "model.dropout=0.5 has no effect"),
        ("model=pixel_mean fit.lr=0.1", "no trainable parameters"),
        ("model=pixel_mean fit=closed_form", "fit=closed_form has no effect"),
        ("-m seed=0,1 fit=none trainer.min_epochs=2", "trainer.min_epochs=2 has no effect"),
    ],
)
def test_train_refuses_setting_by_name(train, arguments, expected):
    assert expected in train.run_expecting_error(*arguments.split()).splitlines()[0]


def test_sweep_skips_unused_key_per_job(train):
    sweep = train("-m", "fit=adam,none", "trainer.gradient_clip_val=0.5", "fit.lr=0.1", *SMALL)
    adam, none = (result["config"]["trainer"] for result in sweep.results)
    assert adam["gradient_clip_val"] == 0.5
    assert "gradient_clip_val" not in none
    assert sweep.output.count("does not use fit.lr") == 1
    assert sweep.output.count("does not use trainer.gradient_clip_val") == 1


@pytest.mark.parametrize("setting", ["spectral_radius=0.5", "seed=3", "matrix=ring", "input_scaling=2"])
def test_weights_refuse_initialization_key(trained, train, setting):
    message = train.run_expecting_error(f"weights={trained.checkpoint}", f"model.{setting}")
    assert f"model.{setting} only determines initial weights" in message


def test_experiment_values_are_explicit_with_weights(trained, train, tmp_path, collected_configs):
    train.run_expecting_error(
        *write_experiment(tmp_path, f"weights: {trained.checkpoint}\nmodel: {{leak: 0.3}}")
    )
    assert collected_configs[0].model["leak"] == 0.3
    assert collected_configs[0].model["units"] == 20
    arguments = write_experiment(tmp_path, f"weights: {trained.checkpoint}\nmodel: {{sparsity: 0.5}}")
    assert "model.sparsity=0.5" in train.run_expecting_error(*arguments)


def test_primary_config_values_are_explicit_with_weights(trained, train, tmp_path, collected_configs):
    text = (PROJECT_ROOT / "conf/train/config.yaml").read_text().replace("  - _self_\n", "")
    text = text.replace("  - override hydra", "  - _self_\n  - override hydra")
    (tmp_path / "custom.yaml").write_text(f"{text}\nrate: 0.3\nmodel:\n  leak: ${{rate}}\n")
    train.run_expecting_error(
        "--config-dir", tmp_path, "--config-name", "custom", f"weights={trained.checkpoint}"
    )
    assert collected_configs[0].model["leak"] == 0.3
    assert collected_configs[0].model["units"] == 20


def test_experiment_values_are_explicit_with_resume(trained, train, tmp_path, collected_configs):
    resume = f"resume={trained.checkpoint}"
    train.run_expecting_error(
        *write_experiment(tmp_path, "trainer: {max_epochs: 3}\nmodel: {units: 20}"), resume
    )
    assert collected_configs[0].trainer["max_epochs"] == 3
    assert "fit.lr=0.001, not 0.1" in train.run_expecting_error(
        *write_experiment(tmp_path, "fit: {lr: 0.1}"), resume
    )
    arguments = write_experiment(tmp_path, "defaults:\n  - override /data: line")
    assert "data=box, not line" in train.run_expecting_error(*arguments, resume)


def test_resume_refuses_another_fit(trained, train):
    assert "fit=adam, not closed_form" in train.run_expecting_error(
        f"resume={trained.checkpoint}", "fit=closed_form"
    )


@pytest.mark.parametrize("fit", ["none", "closed_form"])
def test_resume_without_epochs_uses_stored_weights(trained, train, fit):
    size = ["fit.sequences=64"] if fit == "closed_form" else []
    first = train(f"weights={trained.checkpoint}", f"fit={fit}", *size, *TINY_SCHEDULE)
    resumed = train(f"resume={first.checkpoint}")
    assert resumed.result["scores"] == first.result["scores"]
    assert_same_weights(resumed.checkpoint, first.checkpoint)


def test_format_1_untyped_values_are_migrated(trained, train, tmp_path, collected_configs):
    checkpoint = read_checkpoint(trained.checkpoint)
    checkpoint["format"] = 1
    checkpoint["config"]["fit"] = {"name": "sgd", "lr": 1e-3, "linear_decay": "off"}
    checkpoint["config"]["logger"] = {"name": "my_run", "tags": "pilot"}
    checkpoint["config"]["trainer"]["log_every_n_steps"] = 5
    torch.save(checkpoint, tmp_path / "untyped.ckpt")
    train.run_expecting_error(f"resume={tmp_path}/untyped.ckpt")
    assert collected_configs[0].fit["name"] == "adam"
    assert collected_configs[0].fit["linear_decay"] is True
    assert collected_configs[0].logger.name == "csv"


def test_custom_target_is_typed_by_its_signature(train, tmp_path):
    (tmp_path / "lab/model").mkdir(parents=True)
    (tmp_path / "lab/scaler.py").write_text(CUSTOM_NETWORK)
    (tmp_path / "lab/model/scaler.yaml").write_text(
        "_target_: scaler.Scaler\nsize: ${data.frame_size}\nextra: 1"
    )
    run = train("--config-dir", tmp_path / "lab", "model=scaler", "+model.bias=no", *TINY_SCHEDULE)
    assert run.result["parameters"]["trainable"] == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("dry_run=maybe", "dry_run must be true or false"),
        ("fps=fast", "fps must be a valid integer or a valid number"),
        ("accumulator.tau=long", "accumulator.tau must be a valid number"),
        ("regressor.name=forest", "regressor.name=forest is not an option"),
        ("backbone.kind=vgg", "backbone.kind=vgg is not an option"),
        ("archive=clone fps=5", "fps=5 has no effect"),
        ("archive=clone backbone.weights=random", "backbone.weights=random has no effect"),
        ("videos=clips permutations=10", "permutations=10 has no effect: it needs trials="),
        ("videos=clips regressor=svr", "regressor=svr has no effect"),
        ("backbone=dr_tanet accumulator.tau=5", "accumulator.tau=5 has no effect"),
        ("layers=layer1 accumulator.thresholds.layer2=[1,2]", "does not include that layer"),
        ("shard=1", "below shards=1"),
    ],
)
def test_recall_refuses_setting_by_name(recall, arguments, expected):
    assert expected in recall.run_expecting_error(*arguments.split())


@pytest.mark.parametrize(
    "setting", ["accumulator.tau=5", "accumulator=sum", "regressor=lasso", "permutations=10", "seed=4"]
)
def test_fitted_refuses_analysis_key(recall, model_path, setting):
    assert f"{setting} has no effect" in recall.run_expecting_error(f"fitted={model_path}", setting)


def test_experiment_values_are_explicit_with_fitted(recall, model_path, tmp_path):
    assert json.loads(model_path.read_text())["config"]["fps"] == 1
    message = recall.run_expecting_error(*write_experiment(tmp_path, f"fitted: {model_path}\nfps: 2"))
    assert "fps 1.0 there and 2.0 here" in message


def test_implied_defaults_never_replace_experiment_values(recall, tmp_path, collected_configs):
    text = (
        "defaults:\n  - override /accumulator: threshold\n  - override /regressor: svr\nregressor: {C: [3]}"
    )
    recall.run_expecting_error(*write_experiment(tmp_path, text), "backbone=dr_tanet")
    recall.run_expecting_error(
        *write_experiment(tmp_path, "fps: 10\nlayers: fc7"), "accumulator=roseboom2019"
    )
    recall.run_expecting_error("backbone=dr_tanet", "regressor.name=vanilla")
    dr_tanet, roseboom, implied = collected_configs
    assert dr_tanet.accumulator["name"] == "threshold"
    assert dr_tanet.regressor["C"] == [3]
    assert dr_tanet.regressor["gamma"] == 1e-4
    assert roseboom.fps == 10
    assert roseboom.layers == "fc7"
    assert roseboom.backbone["kind"] == "alexnet"
    assert implied.accumulator["name"] == "sum"
    assert implied.regressor["C"] == [1000]


def test_sum_accumulator_takes_noise_floor(recall, collected_configs):
    recall.run_expecting_error(
        "accumulator=sum", "accumulator.noise_floor=off", "videos=clips", "sensitivity=off"
    )
    assert collected_configs[0].accumulator["name"] == "sum"
    assert collected_configs[0].accumulator["noise_floor"] is False


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["include.rows=Zone Type=response_keyboard"], [("Zone Type=response_keyboard",)]),
        (["include.rows=question=effort, (total)"], [("question=effort, (total)",)]),
        (["include.rows=[question=effort,Zone Type=1]"], [("question=effort", "Zone Type=1")]),
        (["-m", "include.rows=question=effort,Zone Type=a"], [("question=effort",), ("Zone Type=a",)]),
        (["-m", "include.rows=[a=1,b=2],[c=3]"], [("a=1", "b=2"), ("c=3",)]),
    ],
)
def test_row_filters_are_parsed(arguments, expected, recall, collected_configs):
    recall(*arguments, status=1)
    assert [config.include.rows for config in collected_configs] == expected


def test_row_filters_and_preprocessing_in_yaml(recall, collected_configs, tmp_path):
    text = (
        "include:\n  rows: Zone Type=a\nexclude:\n  rows: [b=1, c=2]\ntrim:\n  end_s: 1\ncrop: [0, 1, 2, 3]"
    )
    recall(*write_experiment(tmp_path, text), status=1)
    (config,) = collected_configs
    assert config.include.rows == ("Zone Type=a",)
    assert config.exclude.rows == ("b=1", "c=2")
    assert config.create_preprocessing() == Preprocessing(trim_end_s=1, crop=(0, 1, 2, 3))


@pytest.mark.parametrize(
    "setting",
    [
        "trim.start_s=1",
        "trim.end_s=1",
        "crop=[0,0,8,8]",
        "gaze=g.csv",
        "gaze_window=8",
        "untagged_matrix=bt709",
    ],
)
def test_preprocessing_is_refused_with_archive_or_another_model(setting, recall, model_path):
    key = setting.partition("=")[0]
    assert "has no effect: archive=" in recall.run_expecting_error("archive=traces", setting)
    message = recall.run_expecting_error(f"fitted={model_path}", setting)
    assert f"{key}=" in message
    assert "fit a new model" in message


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["trim.start_s=true"], "trim.start_s must be"),
        (["trim.end_s=-1"], "trim.end_s must be"),
        (["crop=[1,2,3]"], "crop must be"),
        (["crop=[0,0,0.5,0.5]"], "crop must be"),
        (["untagged_matrix=709"], "untagged_matrix must be 'auto', 'bt601' or 'bt709'"),
        (["gaze_window=100"], "it needs gaze="),
        (["videos=clips", "exclude.rows=a=1"], "it needs trials="),
    ],
)
def test_invalid_preprocessing_and_filters_are_refused(arguments, expected, recall):
    assert expected in recall.run_expecting_error(*PIXELS, *arguments)


def test_fitted_model_supplies_preprocessing_and_needs_gaze(recall, cache_dir, tmp_path):
    video_directory, _ = create_demo_study(Cache(cache_dir))
    gaze_path = tmp_path / "gaze (1).csv"
    rows = [f"{path.name},{time},40,30\n" for path in video_directory.glob("*.mp4") for time in range(90)]
    gaze_path.write_text("video,time_s,x,y\n" + "".join(rows))
    settings = ("trim.start_s=1", "gaze_window=32", "untagged_matrix=bt709", f"gaze={gaze_path}")
    run = recall(*PIXELS, *settings, "sensitivity=false", "permutations=0")
    fitted = f"fitted={run.directory}/model.json"
    assert "Add gaze=" in recall.run_expecting_error(fitted)
    assert recall(fitted, f"gaze={gaze_path}").read_table("traces").equals(run.read_table("traces"))
    assert recall(fitted, *settings).read_table("traces").equals(run.read_table("traces"))


def test_gaze_table_is_a_protected_input(recall, collected_configs, tmp_path):
    (tmp_path / "events.csv").write_text("video,time_s,x,y\n")
    output = recall(f"gaze={tmp_path}/events.csv", directory=tmp_path, status=1).output
    assert f"gaze={tmp_path}/events.csv reads" in output


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [([], ["bt601"]), (["untagged_matrix=bt601"], ["bt601"]), (["untagged_matrix=auto"], [])],
)
def test_format_1_sweep_keeps_its_matrix(overrides, expected, collected_configs, tmp_path):
    directory = shutil.copytree(PROJECT_ROOT / "tests/fixtures/format1/recall_sweep", tmp_path / "sweep")
    arguments = (directory / "command.txt").read_text().split()
    output = App("recall", tmp_path)(*arguments, *overrides, directory=directory, status=1).output
    assert [config.untagged_matrix for config in collected_configs] == expected
    assert ("Already finished" in output) == bool(expected)
    assert "untagged_matrix=bt601" in output
