"""Users' code by name, and the digests that notice when code has changed."""

import hashlib
import sys

import pytest

from realssa.errors import RealssaError
from realssa.plugins import resolve, users_code
from realssa.provenance import changed_modules, code_digests, current_digests


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab" / "parts").mkdir(parents=True)
    (tmp_path / "lab" / "__init__.py").write_text("")
    (tmp_path / "lab" / "net.py").write_text(
        "import numpy\nfrom .parts import gain\nfrom realssa.units import SAMPLE_RATE\n"
        "def build():\n    import lab_late\n    return gain.GAIN\n"
    )
    (tmp_path / "lab" / "parts" / "gain.py").write_text("GAIN = 1\n")
    (tmp_path / "lab_late.py").write_text("X = 1\n")
    yield tmp_path
    for name in [name for name in sys.modules if name.partition(".")[0] in ("lab", "lab_late")]:
        del sys.modules[name]


def test_digests_follow_every_import_but_libraries(project):
    assert set(code_digests(resolve("lab.net:build", "loss"))) >= {
        "lab.net",
        "lab.parts.gain",
        "lab_late",
        "realssa.units",
    }
    assert not any(name.startswith("numpy") for name in code_digests(resolve("lab.net:build", "loss")))


@pytest.mark.parametrize(("source", "changed"), [("GAIN = 2\n", ["lab.parts.gain"]), ('"""Doc."""\nGAIN=1  # x\n', [])])
def test_only_a_change_of_code_changes_a_digest(project, source, changed):
    build = resolve("lab.net:build", "loss")
    before = code_digests(build)
    (project / "lab" / "parts" / "gain.py").write_text(source)
    assert changed_modules(before, code_digests(build)) == changed
    assert changed_modules(before, current_digests([*before, "not_there"])) == changed


@pytest.mark.parametrize(
    "source",
    [
        """X = f'{a!r:>{width}} b'""",
        """X = f"{a['b']}.c\"""",
        '''X = f"""{a['b']} "c" d"""''',
    ],
)
def test_a_digest_is_of_the_same_text_on_every_python(project, source):
    (project / "lab_late.py").write_text(source)
    assert current_digests(["lab_late"]) == {"lab_late": hashlib.sha256(source.encode()).hexdigest()[:16]}


def test_a_module_beside_a_file_is_never_taken_for_its_namesake(project):
    resolve("lab_late:X", "loss")
    (project / "other").mkdir()
    (project / "other" / "lab_late.py").write_text("X = 2\n")
    with pytest.raises(RealssaError, match="same name"):
        resolve("lab_late:X", "loss", beside=project / "other")


def test_resolving_leaves_the_import_path_alone(project):
    before = list(sys.path)
    assert resolve("lab.parts.gain:GAIN", "loss") == 1
    assert sys.path == before


@pytest.mark.parametrize(
    ("reference", "message"),
    [("lab.net", "MODULE:NAME"), ("lab.none:f", "no module lab.none"), ("lab.net:other", "has no other")],
)
def test_a_wrong_reference_names_the_setting(project, reference, message):
    with pytest.raises(RealssaError, match=f"loss.*{message}"):
        resolve(reference, "loss")


def test_a_users_exception_gives_its_line_but_lack_of_memory_is_not_theirs(project):
    (project / "lab_late.py").write_text("\n1 / 0\n")
    with pytest.raises(RealssaError, match=r"lab_late.py:2 with ZeroDivisionError"):
        resolve("lab_late:X", "loss")
    with pytest.raises(MemoryError), users_code("mine"):
        raise MemoryError
