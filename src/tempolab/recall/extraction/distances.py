"""Distances between activations, for NumPy arrays and for torch tensors on any device."""

from types import ModuleType
from typing import Any, TypeAlias

# A NumPy array or a torch tensor. Naming the second would import torch.
Array: TypeAlias = Any


def compute_euclidean_distances(earlier: Array, later: Array, namespace: ModuleType) -> Array:
    """Returns the (pair,) Euclidean distances, on the device of the inputs.

    Arguments:
        earlier, later: Floating-point arrays of one shape, (pair, ...).
        namespace: The module of their type, `numpy` or `torch`.
    """
    differences = (later - earlier).reshape(len(later), -1)
    return namespace.sqrt(namespace.linalg.vecdot(differences, differences))
