"""The `trainer.*` keys: each is validated and applied, or refused by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import torch

from tempolab.errors import UserError, check_choice, check_integer, check_number, require
from tempolab.training.devices import STRATEGIES, DeviceSelection, resolve_devices
from tempolab.training.hardware import count_gpus, select_precision

UNLIMITED = -1
PRECISION_ALIASES = {"64": "64-true", "32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}
WEIGHT_DTYPES = {
    "32-true": torch.float32,
    "bf16-mixed": torch.float32,
    "16-mixed": torch.float32,
    "bf16-true": torch.bfloat16,
    "64-true": torch.float64,
}
# For each unsupported argument: the value that describes what a run does anyway, and the remedy.
UNSUPPORTED: dict[str, tuple[object, str]] = {
    "barebones": (False, "every run writes a checkpoint and metrics.csv"),
    "callbacks": (None, "the run installs its own"),
    "default_root_dir": (None, "use hydra.run.dir"),
    "enable_autolog_hparams": (True, "the config is always saved"),
    "enable_checkpointing": (True, "every run writes checkpoints/last.ckpt"),
    "fast_dev_run": (False, "use trainer.max_steps=1 data.test_batches=1"),
    "inference_mode": (True, "validation and scoring never compute gradients"),
    "limit_predict_batches": (1.0, "a run has no prediction loop"),
    "limit_test_batches": (1.0, "use data.test_batches or data.test_pairs"),
    "log_every_n_steps": (None, "metrics are logged once per epoch; use data.batches_per_epoch"),
    "logger": (None, "use logger=csv or logger=wandb"),
    "model_registry": (None, "checkpoints stay in the run directory"),
    "overfit_batches": (0, "every epoch draws new batches; use data=arrays with a small file"),
    "plugins": (None, "the run installs its own"),
    "reload_dataloaders_every_n_epochs": (0, "every epoch draws new batches already"),
    "use_distributed_sampler": (True, "each rank always gets its own batches"),
    "val_check_interval": (1.0, "validation follows an epoch; use trainer.check_val_every_n_epoch"),
}


@dataclass(frozen=True)
class TrainerOptions:
    """The supported arguments of Lightning's Trainer, under their own names."""

    accelerator: str = "auto"
    devices: int | str | list[int] = 1
    num_nodes: int = 1
    strategy: str = "auto"
    precision: str | int = "auto"
    max_epochs: int = UNLIMITED
    max_steps: int = UNLIMITED
    max_time: str | dict[str, int] | None = None
    min_epochs: int = 0
    min_steps: int = 0
    limit_train_batches: int | float = 1.0
    limit_val_batches: int | float = 1.0
    check_val_every_n_epoch: int = 1
    num_sanity_val_steps: int = 0
    accumulate_grad_batches: int = 1
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: str | None = None
    deterministic: bool | str | None = None
    benchmark: bool = False
    detect_anomaly: bool = False
    sync_batchnorm: bool = False
    enable_progress_bar: bool = True
    enable_model_summary: bool = False
    profiler: str | None = None
    selection: DeviceSelection = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "selection", resolve_devices(self.accelerator, self.devices, count_gpus()))
        self._check_types()
        self._check_limits()
        self._check_combinations()

    @property
    def process_count(self) -> int:
        return len(self.selection.indices) * self.num_nodes

    @property
    def resolved_precision(self) -> str:
        if self.precision == "auto":
            return select_precision(self.selection.primary_device)
        return PRECISION_ALIASES.get(str(self.precision), str(self.precision))

    @property
    def validation_fraction(self) -> float:
        """The fraction of the validation batch that is used. An integer limit counts whole batches."""
        return min(1.0, self.limit_val_batches)

    @property
    def changes_validation(self) -> bool:
        """Whether a validation key differs from its default."""
        return (
            self.validation_fraction != 1
            or self.check_val_every_n_epoch != 1
            or self.num_sanity_val_steps != 0
        )

    def count_epoch_batches(self, available_count: int) -> int:
        """The training batches of one epoch, out of `available_count`."""
        if isinstance(self.limit_train_batches, int):
            return min(available_count, self.limit_train_batches)
        return int(available_count * self.limit_train_batches)

    def count_total_steps(self, batch_count: int) -> int | None:
        """The optimizer steps of a run with `batch_count` batches per epoch; None if only time limits it."""
        limits = [self.max_steps] if self.max_steps != UNLIMITED else []
        if self.max_epochs != UNLIMITED:
            limits.append(self.max_epochs * self._count_epoch_steps(batch_count))
        return min(limits, default=None)

    def check_schedule(self, batch_count: int, linear_decay: bool) -> None:
        """Refuses limits that a run with `batch_count` batches per epoch cannot meet."""
        require(
            batch_count,
            f"trainer.limit_train_batches={self.limit_train_batches} leaves no training batch. "
            "Increase it or data.batches_per_epoch.",
        )
        total_steps = self.count_total_steps(batch_count)
        if total_steps is None:
            require(
                not linear_decay,
                "fit.linear_decay=true needs trainer.max_epochs or trainer.max_steps. "
                "Set one, or fit.linear_decay=false.",
            )
            return
        minimum_steps = {
            "min_epochs": self.min_epochs * self._count_epoch_steps(batch_count),
            "min_steps": self.min_steps,
        }
        for key, step_count in minimum_steps.items():
            require(
                step_count <= total_steps,
                f"trainer.{key} needs {step_count} optimizer steps, but trainer.max_epochs and "
                f"trainer.max_steps allow {total_steps}.",
            )

    def _count_epoch_steps(self, batch_count: int) -> int:
        return math.ceil(batch_count / self.accumulate_grad_batches)

    def _check_types(self) -> None:
        for key in ("num_nodes", "check_val_every_n_epoch", "accumulate_grad_batches"):
            check_integer(f"trainer.{key}", getattr(self, key))
        for key in ("min_epochs", "min_steps"):
            check_integer(f"trainer.{key}", getattr(self, key), 0)
        check_integer("trainer.num_sanity_val_steps", self.num_sanity_val_steps, UNLIMITED)
        for option in fields(self):
            value = getattr(self, option.name)
            if option.type is bool:
                require(
                    isinstance(value, bool), f"trainer.{option.name} must be true or false, not {value!r}."
                )
            elif option.name != "deterministic":
                require(not isinstance(value, bool), f"trainer.{option.name} cannot be true or false.")
        require(
            isinstance(self.deterministic, bool) or self.deterministic in (None, "warn"),
            f"trainer.deterministic must be true, false or warn, not {self.deterministic!r}.",
        )
        check_choice("trainer.strategy", self.strategy, STRATEGIES)
        require(
            self.resolved_precision != "16-true",
            "trainer.precision=16-true is not supported: Adam's squared gradients underflow in float16. "
            "Use bf16-true.",
        )
        check_choice("trainer.precision", self.resolved_precision, ("auto", *WEIGHT_DTYPES))
        if self.gradient_clip_val is not None:
            check_number("trainer.gradient_clip_val", self.gradient_clip_val)
        if self.gradient_clip_algorithm is not None:
            check_choice("trainer.gradient_clip_algorithm", self.gradient_clip_algorithm, ("norm", "value"))
        if self.profiler is not None:
            check_choice("trainer.profiler", self.profiler, ("simple",))

    def _check_limits(self) -> None:
        for key in ("max_epochs", "max_steps"):
            value = getattr(self, key)
            require(
                isinstance(value, int) and (value >= 1 or value == UNLIMITED),
                f"trainer.{key} must be an integer of at least 1, or -1 for no limit, not {value!r}.",
            )
        for key in ("limit_train_batches", "limit_val_batches"):
            value = getattr(self, key)
            is_count = isinstance(value, int) and value >= 0
            is_fraction = isinstance(value, float) and 0 <= value <= 1
            require(
                is_count or is_fraction,
                f"trainer.{key} must be a number of batches or a fraction from 0.0 to 1.0, not {value!r}.",
            )
        if self.max_time is not None:
            parse_duration(self.max_time)
        require(
            self.max_time is not None or self.max_epochs != UNLIMITED or self.max_steps != UNLIMITED,
            "trainer.max_epochs=-1 would never finish. Also set trainer.max_steps or trainer.max_time.",
        )

    def _check_combinations(self) -> None:
        device_type = self.selection.device_type
        precision = self.resolved_precision
        require(
            (precision, device_type) not in (("16-mixed", "cpu"), ("64-true", "mps")),
            f"trainer.precision={precision} is not available on {device_type}. Use bf16-mixed or 32-true.",
        )
        require(
            self.gradient_clip_val or not self.gradient_clip_algorithm,
            "trainer.gradient_clip_algorithm needs a positive trainer.gradient_clip_val.",
        )
        require(
            not self.benchmark or (device_type == "cuda" and not self.deterministic),
            "trainer.benchmark=true needs a CUDA device, and excludes trainer.deterministic.",
        )
        require(
            not self.sync_batchnorm or (device_type == "cuda" and self.process_count > 1),
            "trainer.sync_batchnorm=true needs several CUDA devices.",
        )


def parse_trainer_options(values: Mapping[str, Any]) -> TrainerOptions:
    """Validates the `trainer` section of a config. A null value stands for the key's default."""
    supported = [option.name for option in fields(TrainerOptions) if option.init]
    given = {key: value for key, value in values.items() if value is not None}
    for key in values:
        if key not in UNSUPPORTED:
            check_choice("trainer key", key, sorted(supported))
        elif key in given:
            neutral_value, remedy = UNSUPPORTED[key]
            value = given.pop(key)
            # To Lightning, the integer 1 is one batch and 1.0 is all of them.
            is_neutral = value == neutral_value and (not value or type(value) is type(neutral_value))
            require(is_neutral, f"trainer.{key}={value} is not supported: {remedy}.")
    return TrainerOptions(**given)


def parse_duration(duration: str | dict[str, int]) -> float:
    """Returns `trainer.max_time` in seconds, or raises a UserError."""
    # Lightning takes seconds to import.
    from lightning_fabric.utilities.exceptions import MisconfigurationException
    from pytorch_lightning.callbacks import Timer

    message = f"trainer.max_time must be text in the form DD:HH:MM:SS, or like {{hours:2}}, not {duration!r}."
    require(isinstance(duration, str | dict), message)
    try:
        seconds = Timer(duration).time_remaining()
    except (MisconfigurationException, TypeError, ValueError, OverflowError) as error:
        raise UserError(message) from error
    if seconds is None or seconds < 0:
        raise UserError(message)
    return seconds
