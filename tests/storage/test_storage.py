import hashlib
import os
import selectors
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from realssa import RealssaError
from realssa.storage.atomic import atomic_path, write_atomically
from realssa.storage.settings import overridden, parse_overrides, read_toml
from realssa.storage.text import read_text
from realssa.storage.weights import web_file
from realssa.workers import parallel_map, workers


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_atomically(path := tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "café au lait\n", "id,text\nü1,naïve “quote”\n"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, text):
    (tmp_path / "a").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "a") == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example("a,−7.25")
def test_valid_utf8_is_never_taken_for_anything_else(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "utf8.txt").write_bytes(text.encode())
    assert read_text(path) == text


def test_overrides_are_typed_and_nested():
    changes = parse_overrides(["A.b = 3", "a.c=[1, 2]", "d=-5:5", "e=x=y"])
    assert overridden({"a": {"z": 0}}, changes) == {"a": {"z": 0, "b": 3, "c": [1, 2]}, "d": "-5:5", "e": "x=y"}


def test_a_local_model_file_is_used_only_with_the_right_checksum(tmp_path, monkeypatch):
    monkeypatch.setenv("REALSSA_WEIGHTS", str(tmp_path))
    (tmp_path / "m.bin").write_bytes(b"weights")
    assert web_file("m.bin", "unused", hashlib.sha256(b"weights").hexdigest()) == tmp_path / "m.bin"
    with pytest.raises(RealssaError, match="SHA-256"):
        web_file("m.bin", "unused", "0" * 64)


def test_workers_leave_ctrl_c_to_the_main_process():
    with workers(2):
        assert set(parallel_map(signal.getsignal, [(signal.SIGINT,)] * 2, "Asking", 2)) == {signal.SIG_IGN}


def test_a_worker_that_dies_gives_a_message():
    with workers(2), pytest.raises(RealssaError, match="fewer --jobs"):
        list(parallel_map(os._exit, [(1,), (1,)], "Dying", 2))


def test_workers_end_with_a_parent_that_is_killed():
    script = """
import os, time
from realssa.workers import parallel_map, workers
with workers(2):
    print(*set(parallel_map(os.getpid, [()] * 4, "", 4)), flush=True)
    time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        children = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        parent.kill()
        parent.communicate(timeout=20)  # the pipe closes only when every worker has ended
    assert children and parent.pid not in [child.pid for child in children]


def test_a_large_file_given_as_settings_is_refused_unread(tmp_path):
    with (path := tmp_path / "scene.toml").open("wb") as file:
        file.truncate(10**11)
    with pytest.raises(RealssaError, match=r"scene.toml is over the limit of 1 MB"):
        read_toml(path)


def test_a_setting_given_twice_with_two_values_is_refused():
    assert parse_overrides(["a=1", "A = 1"]) == {"a": 1}
    with pytest.raises(RealssaError, match="twice"):
        parse_overrides(["a=1", "A=2"])


def test_a_hub_timeout_of_years_becomes_one_that_a_socket_can_wait_for():
    """In a new process, which has not loaded any of the client yet."""
    code = "from realssa.storage.weights import hub; print(hub().constants.HF_HUB_ETAG_TIMEOUT)"
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": "1500000000"}
    timeout_s = int(subprocess.check_output([sys.executable, "-c", code], env=environment))
    near, far = socket.socketpair()
    with near, far, selectors.DefaultSelector() as selector:
        selector.register(near, selectors.EVENT_WRITE)
        assert timeout_s > 86_400 and selector.select(timeout_s)
