"""The one error that users see, and the fault of the machine that is never charged to a model."""

import errno

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class RealssaError(ValueError):
    """Bad input or a missing resource. The message names the file or field, and the way out.

    >>> import realssa
    >>> try:
    ...     realssa.load("nowhere")
    ... except realssa.RealssaError as error:
    ...     print(error)
    There is no data set at nowhere. Make one with `realssa generate`, or check the path.
    """


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, PyTorch or ONNX Runtime ran out of memory. On a CPU, the last two say so only in words."""
    words = ("can't allocate memory", "out of memory", "failed to allocate", "bad_alloc")
    return isinstance(error, MemoryError) or any(each in str(error).lower() for each in words)
