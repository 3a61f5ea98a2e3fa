"""Cache keys that digest the whole content of objects, so that no attribute can be left out."""

import hashlib
import pickle
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import torch

# The behavior of these modules' objects depends on their attributes alone. A user's code may depend on
# anything, and a user's arrays are too large to digest for each job.
DETERMINISTIC_MODULES = (
    "builtins.",
    "collections.",
    "copyreg.",
    "numpy.",
    "tempolab.saliency.data.fading_objects.",
    "tempolab.saliency.data.shapes.",
    "tempolab.saliency.data.stimuli.",
    "tempolab.saliency.networks.",
    "torch.nn.modules.container.",
    "torch.nn.modules.dropout.",
    "torch.nn.modules.flatten.",
)


class ContentPickler(pickle.Pickler):
    """Serializes tensors by value, and raises a PicklingError for code outside `DETERMINISTIC_MODULES`."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (torch.Tensor, torch.nn.Parameter):
            content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return tuple, ([str(value.dtype), tuple(value.shape), content],)
        definition = value if isinstance(value, type | FunctionType | BuiltinFunctionType) else type(value)
        if not f"{definition.__module__}.".startswith(DETERMINISTIC_MODULES):
            raise pickle.PicklingError(f"{definition} is not in DETERMINISTIC_MODULES.")
        return NotImplemented


def compute_cache_key(device: torch.device, *inputs: object) -> str | None:
    """Returns a digest of `inputs`, `device` and PyTorch's numerical settings.

    The result is None if `inputs` contain a user's class, function or hook, which must not be cached.
    """
    settings = (
        str(device),
        str(torch.get_default_dtype()),
        torch.is_autocast_enabled(device.type) and str(torch.get_autocast_dtype(device.type)),
        torch.backends.cuda.matmul.fp32_precision,
        torch.backends.mkldnn.matmul.fp32_precision,  # type: ignore[attr-defined]
        torch.get_num_threads(),
    )
    digest = hashlib.sha256()
    pickler = ContentPickler(SimpleNamespace(write=digest.update), protocol=4)
    pickler.fast = True  # Without the memo, the bytes do not depend on which equal objects are identical.
    try:
        pickler.dump((settings, inputs))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return None  # Local functions, open resources and reference cycles each raise a different error.
    return digest.hexdigest()
