"""Process-wide settings of a command: the spinning of idle threads, and garbage collection."""

import atexit
import gc
import os
import sys
from importlib import import_module

# Each runtime reads its variable once, when it is loaded. By default an idle thread spins for milliseconds,
# on a core that another command's threads need in order to reach their barrier.
SPIN_LIMITS = {
    "GOMP_SPINCOUNT": "2000",  # iterations
    "KMP_BLOCKTIME": "0",  # milliseconds
    "OPENBLAS_THREAD_TIMEOUT": "18",  # log2 of clock cycles
}


def configure_process() -> None:
    """Applies the settings of a command. Call it before torch is imported."""
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in SPIN_LIMITS.items():
            os.environ.setdefault(name, value)
    atexit.register(gc.freeze)  # The interpreter's final collections then traverse nothing.


def preload_modules(*names: str) -> None:
    """Imports modules with garbage collection paused, and excludes their objects from later collections."""
    missing_names = [name for name in names if name not in sys.modules]
    if not missing_names:
        return
    gc.disable()
    try:
        for name in missing_names:
            import_module(name)
    finally:
        gc.freeze()
        gc.enable()
