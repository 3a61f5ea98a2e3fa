"""Logging to Weights & Biases, under `logger=wandb`."""

import os
import shlex
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tempolab.errors import UserError, require
from tempolab.records.figures import SavedFigure
from tempolab.records.files import to_json_value

# logger key → field of wandb.Settings
SETTING_FIELDS = {
    "project": "project",
    "entity": "entity",
    "group": "run_group",
    "run_name": "run_name",
    "tags": "run_tags",
    "mode": "mode",
}
LOCAL_MODES = ("offline", "dryrun", "disabled")
FINISH_TIMEOUT_S = 120  # wandb's default is to retry forever if the connection drops during a run


@dataclass
class Tracker:
    """Logs to one W&B run. Without a run, every method does nothing."""

    run: Any = None
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    upload_frames: bool = False

    def log_metrics(self, values: Mapping[str, float]) -> None:
        """Appends one row of metrics to the run's history."""
        if self.run:
            self.run.log(dict(values))

    def log_summary(self, values: Mapping[str, Any], figures: Mapping[str, SavedFigure]) -> None:
        """Sets the run's summary to `values`, and logs `figures` by name.

        A figure that shows the user's frames is logged only if `upload_frames` is set.
        """
        if not self.run:
            return
        import wandb

        images = {
            name: wandb.Image(str(figure.path))
            for name, figure in figures.items()
            if self.upload_frames or not figure.shows_user_frames
        }
        self.run.log(images)
        self.run.summary.update(to_json_value(dict(values)))
        if excluded_names := ", ".join(name for name in figures if name not in images):
            print(f"Figures not logged to W&B without logger.upload_frames=true: {excluded_names}.")


@contextmanager
def start_tracking(
    logger: Mapping[str, Any],
    directory: Path,
    config: dict[str, Any],
    group: str | None = None,
    run_id: str | None = None,
) -> Iterator[Tracker]:
    """Opens one W&B run, and finishes it on exit, even after an exception.

    Arguments:
        logger: The `logger` section of the config. A stored config may lack the optional keys.
        directory: The run directory; W&B writes to its `wandb` subdirectory.
        config: The job's config, which W&B records.
        group: The W&B group, unless `logger.group` is set.
        run_id: The ID of an earlier W&B run to continue.
    """
    require(
        logger["name"] in ("csv", "wandb"),
        f"logger.name must be csv or wandb, not {logger['name']!r}. To name a W&B run, set logger.run_name.",
    )
    tracker = Tracker(run_id=run_id) if run_id else Tracker()
    if logger["name"] == "csv":
        yield tracker
        return
    tracker.upload_frames = logger.get("upload_frames", False)
    require(
        isinstance(tracker.upload_frames, bool),
        f"logger.upload_frames must be true or false, not {tracker.upload_frames!r}.",
    )
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    with ExitStack() as stack:
        # The next job of a sweep then reads wandb's settings again.
        stack.callback(wandb.teardown)
        tracker.run = _start_run(
            {**logger, "group": logger["group"] or group}, directory, config, tracker.run_id
        )
        if tracker.run.offline:
            sync_directory = shlex.quote(str(Path(tracker.run.dir).parent))
            stack.callback(print, f"W&B logged offline. To upload it: wandb sync {sync_directory}")
        exit_code = 1
        try:
            yield tracker
            exit_code = 0
        finally:
            tracker.run.finish(exit_code=exit_code)


def _start_run(logger: Mapping[str, Any], run_directory: Path, config: dict[str, Any], run_id: str) -> Any:
    import wandb

    settings = _build_settings(logger)
    try:
        user_settings = wandb.setup(wandb.Settings(silent=True)).settings
    except (ValueError, wandb.Error) as error:
        raise UserError(f"Invalid WANDB_* variable or wandb settings file: {_format_error(error)}") from error
    settings.mode = _resolve_mode(logger["mode"], user_settings)
    settings.finish_timeout = user_settings.finish_timeout or FINISH_TIMEOUT_S
    # Otherwise a W&B account's default can upload the uncommitted diff, which may contain data.
    settings.save_code = bool(user_settings.save_code)
    try:
        return wandb.init(id=run_id, resume="allow", dir=run_directory, config=config, settings=settings)
    except wandb.Error as error:
        raise UserError(
            f"Cannot start the W&B run: {_format_error(error)}\n"
            "Check logger.entity and logger.project, or set logger.mode=offline."
        ) from error


def _build_settings(logger: Mapping[str, Any]) -> Any:
    """Returns the `wandb.Settings` for the logger keys that are set. wandb validates each value."""
    import wandb

    values = {**logger, "tags": _parse_tags(logger["tags"]) or None}
    settings = wandb.Settings(console="off")
    for key, field_name in SETTING_FIELDS.items():
        if values.get(key) is not None:
            try:
                setattr(settings, field_name, values[key])
            except (ValueError, wandb.Error) as error:
                raise UserError(f"logger.{key}: {_format_error(error)}") from error
    return settings


def _parse_tags(value: object) -> list[str]:
    tags = [tag for tag in (value if isinstance(value, list | tuple) else [value]) if tag is not None]
    for tag in tags:
        # YAML has already rewritten a float or a boolean: 1.10 is 1.1.
        require(type(tag) in (str, int), f"logger.tags must be strings, not {tag!r}. Quote the tag.")
    return [str(tag) for tag in tags]


def _resolve_mode(requested_mode: str | None, user_settings: Any) -> Any:
    """Returns `logger.mode`, or else wandb's own mode, which falls back to offline if login fails."""
    mode = requested_mode or user_settings.mode
    if mode in LOCAL_MODES:
        return mode
    failure = _get_login_failure(user_settings.base_url)
    if failure is None:
        return mode
    require(requested_mode is None, f"logger.mode={mode}: {failure}\nCheck that, or set logger.mode=offline.")
    print(f"W&B is offline: {failure}")
    return "offline"


def _get_login_failure(host: str) -> str | None:
    """Returns why `host` cannot be used, or None. Without credentials, `host` is not contacted."""
    import wandb

    try:
        credentials = find_credentials(host)
    except wandb.Error as error:
        return _format_error(error)
    if credentials is None:
        return f"no API key for {host} (run `wandb login`)."
    try:
        credentials.verify()
    except wandb.Error:  # wandb raises one type for both causes
        return f"{host} is unreachable or rejects the API key."
    return None


def find_credentials(host: str) -> Any:
    """Returns wandb's credentials for the URL `host`, or None, without a prompt or a request."""
    # wandb.login() cannot verify credentials that an earlier call found without verification.
    from wandb.sdk.lib import wbauth

    return wbauth.authenticate_session(host=host, source="tempolab", prompt=False, update_session=False)


def _format_error(error: Exception) -> str:
    """Returns the message on one line, without pydantic's header and link."""
    from pydantic import ValidationError

    message = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
    return " ".join(message.removeprefix("Value error, ").split())
