"""CUDA graphs. Kernel launches dominate a small network's step, and a graph replaces them with one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from pytorch_lightning import Trainer


def has_only_builtin_layers(network: nn.Module) -> bool:
    """Returns whether `network` has no user's layer or hook, whose Python code a replay would skip."""
    return all(
        type(layer).__module__.startswith(("tempolab.", "torch.nn."))
        and not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)
        for layer in network.modules()
    )


def can_capture_graph(network: nn.Module, trainer: "Trainer") -> bool:
    """Returns whether replaying a graph is equivalent to running `network` under `trainer`."""
    is_builtin = has_only_builtin_layers(network)
    # A replay overwrites the previous gradients.
    is_single_batch_step = trainer.world_size == 1 and trainer.accumulate_grad_batches == 1
    is_cuda = trainer.strategy.root_device.type == "cuda"
    # Anomaly detection reads each gradient on the host, which is not allowed during capture.
    return is_cuda and is_builtin and is_single_batch_step and not torch.is_anomaly_enabled()


def capture_cuda_graph(
    network: nn.Module, loss_function: Callable[..., Any], sample_arguments: tuple[Tensor, ...]
) -> Callable[..., Any]:
    """Captures `loss_function(network(inputs), *loss_arguments)` and its backward pass.

    Arguments:
        network: A network on a CUDA device.
        loss_function: Takes the network's output and `loss_arguments`.
        sample_arguments: (inputs, *loss_arguments), with the shapes and dtypes of every later call.

    Returns:
        A function of (inputs, *loss_arguments) that replays the graph.
    """
    weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    # Capture binds a weight's gradient to the capture stream, so it uses aliases of the same storage.
    aliases = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    is_autocast = torch.is_autocast_enabled("cuda")
    dtype = torch.get_autocast_dtype("cuda")

    def forward(inputs: Tensor, *arguments: Tensor) -> Any:
        with torch.autocast("cuda", dtype, enabled=is_autocast, cache_enabled=False):
            outputs = torch.func.functional_call(network, aliases, inputs)
            return loss_function(outputs, *arguments[: -len(aliases)])

    # The warm-up iterations must not advance the RNG, or a resumed run would draw other dropout masks.
    with torch.random.fork_rng([sample_arguments[0].device]), torch.autocast("cuda", enabled=False):
        static_arguments = (*map(torch.clone, sample_arguments), *aliases.values())
        graph: Any = torch.cuda.make_graphed_callables(forward, static_arguments)
    return lambda *arguments: graph(*arguments, *weights.values())
