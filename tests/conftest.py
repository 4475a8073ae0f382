import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("REALSSA_TEST_DATA", ROOT.parent / "shared")).resolve()

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests themselves run in parallel


@contextmanager
def files_end_at(size):
    """The system refuses to write any file past `size` bytes, as on a disk that has filled up."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never touch the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REALSSA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("REALSSA_WEIGHTS", str(SHARED / "weights"))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real recordings, golden vectors and model files."""
    if not (SHARED / "golden").is_dir():
        reason = f"no test data in {SHARED}; set REALSSA_TEST_DATA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return SHARED


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    """Run `realssa ARGS` in a new process. With `fails=True`, expect a clean refusal."""
    home = tmp_path_factory.mktemp("cwd")

    def run(*arguments, fails=False, cwd=home, env=None):
        command = [sys.executable, "-m", "realssa", *map(str, arguments)]
        result = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True)
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode != 0) == fails, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


@pytest.fixture(scope="session")
def demo_set(cli, tmp_path_factory):
    """A small data set of all four scenes and three splits, from the demo corpus. Do not change it."""
    folder = tmp_path_factory.mktemp("demo") / "set"
    cli("generate", "--count", 80, "--jobs", 1, "--out", folder)
    return folder
