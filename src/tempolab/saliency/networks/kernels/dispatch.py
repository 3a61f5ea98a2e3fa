"""Selects the library and the dtype in which this CPU multiplies matrices fastest."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tempolab.saliency.networks.kernels.operators import PRIVATE_OPERATORS
from tempolab.training.hardware import AVX512, INTEL, SLOW_BFLOAT16, get_compute_dtype


def prefers_onednn(inputs: Tensor) -> bool:
    """With AVX-512, oneDNN is the faster library, except for float32 on an Intel CPU, where MKL is."""
    is_faster = inputs.dtype == torch.bfloat16 or (inputs.dtype == torch.float32 and not INTEL)
    return AVX512 and inputs.is_cpu and is_faster and "linear_pointwise" in PRIVATE_OPERATORS


def prefers_blas(inputs: Tensor) -> bool:
    """Whether `inputs` are float32 on a CPU on which `torch.mm` is the fastest product."""
    return inputs.is_cpu and inputs.dtype == torch.float32 and not prefers_onednn(inputs)


def apply_kernel(
    kernel: Callable[..., Tensor], operands: Sequence[Tensor | None], *options: object
) -> Tensor:
    """Returns `kernel(*operands, *options)`, with the operands and the result in the compute dtype.

    The first operand determines that dtype. With `SLOW_BFLOAT16`, `kernel` receives the rounded operands as
    float32, in which a bfloat16 product accumulates too.
    """
    inputs = operands[0]
    assert inputs is not None
    dtype = get_compute_dtype(inputs)
    is_widened = SLOW_BFLOAT16 and inputs.is_cpu and dtype == torch.bfloat16
    kernel_dtype = torch.float32 if is_widened else dtype
    converted = [None if operand is None else operand.to(dtype).to(kernel_dtype) for operand in operands]
    # Autocast would also run cuDNN's recurrent layers in float16, where these small gradients underflow.
    with torch.autocast(inputs.device.type, enabled=False):
        return kernel(*converted, *options).to(dtype)
