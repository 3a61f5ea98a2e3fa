"""Parameter counts."""

from torch import nn


def count_parameters(network: nn.Module) -> dict[str, int]:
    """Returns the number of scalar parameters, under the keys `trainable` and `frozen`."""
    parameters = list(network.parameters())
    total_count = sum(parameter.numel() for parameter in parameters)
    trainable_count = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
    return {"trainable": trainable_count, "frozen": total_count - trainable_count}
