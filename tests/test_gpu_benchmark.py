"""The logic of benchmarks/gpu.py. This shows nothing about a GPU."""

import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT


@pytest.mark.slow
def test_on_a_cpu_the_script_runs_every_command_and_claims_no_speed_up():
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--model=tiny", "--device=cpu", "--toy"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    verdicts = dict(re.findall(r"^│ (.+?) +│.*│ (.+?) +│$", done.stdout, re.MULTILINE))
    assert {verdicts[name] for name in ("train: speed-ups", "steps: tiny", "gpurir")} == {"not run"}
    assert {verdict for name, verdict in verdicts.items() if "against the" in name} == {"ok"}
    assert {name.partition(":")[0] for name in verdicts} >= {"train", "bench", "extract", "stream", "profile"}
