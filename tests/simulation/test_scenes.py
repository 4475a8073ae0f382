import pytest

from realssa import RealssaError
from realssa.simulation.scene_files import load_scenes
from realssa.storage.folders import bundled
from realssa.storage.settings import parse_overrides

OWN = """base = "cafe"

[room]
rt60_s = [0.6, 0.7]

[near]
count = 2
"""


def test_every_bundled_scene_loads_and_marks_its_values():
    for path in bundled("scenes").glob("*.toml"):
        assert list(load_scenes([path.stem])) == [path.stem]
        numbers = [line for line in path.read_text().splitlines() if "=" in line and '"' not in line]
        assert all("# paper" in line or "# ours" in line for line in numbers), path


def test_names_as_people_type_them():
    assert list(load_scenes(["Café", "MALL", "small-meeting", "street", "cafe"])) == list(load_scenes())


@pytest.mark.parametrize(
    "content",
    [
        OWN.encode(),
        OWN.encode("utf-8-sig"),
        OWN.encode("utf-16"),
        OWN.replace("\n", "\r\n").encode(),
        f"# café\n{OWN}".encode("cp1252"),
        OWN.upper().encode(),
        OWN.replace("[0.6, 0.7]", '"0.6:0.7"').replace("= 2", "= 2.0").encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "mine.toml").write_bytes(content)
    scene = load_scenes([str(tmp_path / "mine.toml")])["mine"]
    assert (scene.room.rt60_s, scene.near.count, scene.room.length_m) == ((0.6, 0.7), (2, 2), (8, 15))


def test_a_table_of_changes_keeps_the_scenes_other_values():
    assert load_scenes(["cafe"], {"near": {"count": 2}}) == load_scenes(["cafe"], {"near.count": 2})


def test_set_reaches_every_scene():
    scenes = load_scenes((), parse_overrides(["near.sir_db=-5:5", "Near.Source=Target", "far.count = 0"]))
    assert {(s.near.sir_db, s.near.source, s.far.count) for s in scenes.values()} == {((-5, 5), "target", (0, 0))}


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("rt60_s=300", "room.rt60_s = 300.*not milliseconds"),
        ("room.rt60_s=0.05", "at least 0.21; found 0.05"),
        ("room.rt60_s=0,5", "decimal points"),
        ("room.rt60_s=nan", "finite"),
        ("room.height_m=1.5", "at least 2"),
        ("far.distance_m=30:40", "far.distance_m is 30 to 40 m.*5.2 m"),
        ("near.count=3:1", "lower end first"),
        ("near.count=1.5", "near.count"),
        ("near.sir=3", "near.sir is not a setting.*sir_db"),
        ("events.probability=40", "events.probability = 40"),
        ("near.overlap=50", "near.overlap = 50.*between 0 and 1"),
        ("target.speed_m_per_s=5", "between 0 and 3 metres a second"),
        ("video.blur=1", "video.blur is not a setting.*occlusion"),
        ("room.mics_m=[0, 0.05]", r"one \[x, y, z\] in metres for each microphone"),
        ("room.mics_m=[[0, 0], [50, 0]]", "0.001 to 3 metres apart"),
        ("room.mics_m=[[0, 0, 0], [0, 0, -2]]", "under the floor"),
        ("near", "KEY=VALUE"),
    ],
)
def test_impossible_settings_say_what_is_needed_and_found(setting, cause):
    with pytest.raises(RealssaError, match=cause):
        load_scenes(["cafe"], parse_overrides([setting]))


@pytest.mark.parametrize(
    ("scene", "overrides", "cause"),
    [
        ("2mix", {"near.speed_m_per_s": 1}, "only in a simulated"),
        ("meeting", {"target.absent": 0.1, "near.count": [0, 2]}, "someone else to talk"),
    ],
)
def test_a_condition_that_the_scene_cannot_have_is_refused(scene, overrides, cause):
    with pytest.raises(RealssaError, match=cause):
        load_scenes([scene], overrides)


def test_an_unknown_scene_lists_the_known():
    with pytest.raises(RealssaError, match="medium_indoor"):
        load_scenes(["kitchen"])
