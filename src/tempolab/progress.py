"""Messages and progress bars, which are silent outside `enable_progress`."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, Task, TextColumn, TimeRemainingColumn

# The state is an environment variable so that spawned DDP ranks inherit it.
PROGRESS_VARIABLE = "TEMPOLAB_PROGRESS"
HIDDEN_BARS_VARIABLE = "TEMPOLAB_HIDDEN_BARS"

_latest_display: deque[Progress] = deque(maxlen=1)


@contextmanager
def set_environment_variable(name: str, value: str) -> Iterator[None]:
    """Sets the variable `name` for the duration of the block."""
    previous_value = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if previous_value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = previous_value


def enable_progress(enabled: bool = True) -> AbstractContextManager[None]:
    """Enables or disables output for the duration of the block, also in the processes that it starts."""
    return set_environment_variable(PROGRESS_VARIABLE, "1" if enabled else "0")


def is_progress_enabled() -> bool:
    """Returns whether messages and progress bars are displayed."""
    return os.environ.get(PROGRESS_VARIABLE) == "1"


def print_message(text: str, *, error: bool = False) -> None:
    """Prints `text` verbatim if progress is enabled: to stderr if `error`, and otherwise to stdout."""
    if is_progress_enabled():
        Console(stderr=error, markup=False, emoji=False, highlight=False, soft_wrap=True).print(text)


@contextmanager
def hide_progress_bars() -> Iterator[None]:
    """Renders no progress bar during the block. `get_latest_task` still reports on them."""
    _latest_display.clear()
    with set_environment_variable(HIDDEN_BARS_VARIABLE, "1"):
        yield


def get_latest_task() -> Task | None:
    """Returns the state of the latest progress bar, if there is one."""
    tasks = [task for display in list(_latest_display) for task in display.tasks]
    return tasks[-1] if tasks else None


def create_progress_bar(is_background: bool = True) -> Progress:
    """Returns a progress display on stderr, which renders nothing unless progress is enabled.

    If `is_background`, a thread refreshes it and printed text is redirected above it.
    """
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    is_silent = not is_progress_enabled() or HIDDEN_BARS_VARIABLE in os.environ
    # Some versions of rich print a newline when a disabled display stops.
    console = Console(stderr=True, quiet=is_silent)
    display = Progress(
        *columns,
        console=console,
        auto_refresh=is_background,
        refresh_per_second=2,
        redirect_stdout=is_background,
        redirect_stderr=is_background,
        disable=is_silent,
    )
    _latest_display.append(display)
    return display
