"""The peak memory of a command and of its workers, on Linux."""

import contextlib
from pathlib import Path

import psutil


def peaks_mb(job: psutil.Popen) -> dict[int, float]:
    """Wait for `job` to end, and give each process's peak by its id."""
    peaks = {}
    while job.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            for process in [job, *job.children(recursive=True)]:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks[process.pid] = int(status.split("VmHWM:")[1].split()[0]) / 1024
        with contextlib.suppress(psutil.TimeoutExpired):
            job.wait(0.2)
    return peaks
