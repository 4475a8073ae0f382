"""The one place that tunes a process. Only the command line and our own workers call it; the library never does."""

import ctypes
import gc
import os
import platform
import sys
import threading
import warnings

from realssa.errors import DISK_FULL

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def tune_process() -> None:
    """Set the environment, allocator, garbage collector and warnings of a process that is ours."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the memory tracer announces itself
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # or torch's threads spin while one of them has lost its core
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # the face networks are too small to share out
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    sys.path.append("")  # the working folder, from which a user's model may import at any time
    gc.set_threshold(50_000, 20, 100)  # recipes are millions of small objects that hold no cycles
    # joblib replaces a worker that has grown by 300 MB, as one may on a new kind of task. No work is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given to the executor")
    warnings.filterwarnings("ignore", ".*You could benefit from adjusting the input task iterator")  # after Ctrl-C
    threading.excepthook = _unless_the_disk_is_full
    _set_allocator({_M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20})


def keep_freed_memory() -> None:
    """For a process that runs networks on a CPU, where faulting memory in again can double a pass's time."""
    _set_allocator({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1})


def _unless_the_disk_is_full(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer meets a full disk in its own thread, and then raises it again in ours."""
    if getattr(failure.exc_value, "errno", None) not in DISK_FULL:
        threading.__excepthook__(failure)


def _set_allocator(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in settings.items():
            ctypes.CDLL(None).mallopt(parameter, value)
