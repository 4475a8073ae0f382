"""What the kernels for a CPU share: tensors as numba's arrays, and its compiler settings."""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float32]
Index = NDArray[np.int64]
LARGE = 2**16
"""Below so many elements, setting a kernel for whole clips up costs more than it saves."""
ONE = np.float32(1)
_LOG2_E = np.float32(np.log2(np.e))
_EXP2 = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, domain=[0, 1])
    .convert(kind=np.polynomial.Polynomial)
    .coef.astype(np.float32)
)
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "nnan", "nsz"})
summing_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
parallel_kernel = numba.njit(cache=True, parallel=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})


def is_float32(x: Tensor) -> bool:
    """Whether a layer computes on `x` in float32, which is all that the kernels for a CPU do."""
    return x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def is_large(x: Tensor) -> bool:
    """Whether `x` is worth a kernel for whole clips."""
    return x.numel() >= LARGE and is_float32(x)


def in_parallel(function: Any, *arguments: Tensor | float) -> None:
    """Call a `parallel_kernel` on as many threads as PyTorch has, and leave both libraries' counts as they were."""
    threads = torch.get_num_threads()
    numbas_own = numba.get_num_threads()  # the first call starts numba's threads, which changes PyTorch's count
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    try:
        function(*(array(value) if isinstance(value, Tensor) else value for value in arguments))
    finally:
        numba.set_num_threads(numbas_own)


def array(x: Tensor) -> Floats:
    """The values of `x` in C order. A contiguous tensor shares its memory with the result."""
    return (x.detach() if x.requires_grad else x).contiguous().numpy()


@kernel
def sigmoid(x: np.float32) -> np.float32:
    """The logistic function to 1e-7. Unlike one built on `exp`, it compiles to vector instructions."""
    power = min(max(-x * _LOG2_E, np.float32(-60)), np.float32(60))
    whole = np.floor(power)
    r = power - whole
    mantissa = _EXP2[0] + r * (_EXP2[1] + r * (_EXP2[2] + r * (_EXP2[3] + r * (_EXP2[4] + r * _EXP2[5]))))
    return ONE / (ONE + mantissa * np.int32((np.int32(whole) + 127) << 23).view(np.float32))
