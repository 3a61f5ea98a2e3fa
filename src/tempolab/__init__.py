"""A laboratory for vision over time. The Python API is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tempolab.apps.recall_api import analyze_recall
    from tempolab.apps.train_api import train_model
    from tempolab.records.run_table import load_runs

__all__ = ["analyze_recall", "load_runs", "train_model"]

_MODULES = {
    "analyze_recall": "tempolab.apps.recall_api",
    "load_runs": "tempolab.records.run_table",
    "train_model": "tempolab.apps.train_api",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("tempolab.nn")
    if name not in _MODULES:
        raise AttributeError(f"module 'tempolab' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "nn"})
