"""Small folders laid out as the released sets are. Each builder returns what a reader must find in it."""

import io
import json
import tarfile

import av
import numpy as np
import soundfile

LRS2 = [
    "6330311066473698535_00011",
    "6339356267468615354_00010",
    "5535415699068794046_00001",
    "5535415699068794046_00002",
]
LRS3 = ["0VJqrlH9cdI_00001", "t2gbcVaZ448_00004", "aB3_1_2-xyz_50001", "12345678901_00002"]
VOX = [
    "id06310__VySEWGPRgk_00148",
    "id00017_1_2_0_-1_00_00001",
    "id00061_0G9G9oyFHI8_00002",
    "id00061_0G9G9oyFHI8_00003",
]


def voice(rng, *shape):
    """Noise on the 16-bit grid, so that a WAV holds it exactly."""
    return (rng.integers(-4000, 4000, shape) / 32768).astype(np.float32)


def lips(rng, frames):
    return np.tile(rng.integers(0, 256, (frames, 8, 8), dtype=np.uint8), (1, 12, 12))


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def wav(signal, rate=16000, subtype="PCM_16"):
    file = io.BytesIO()
    soundfile.write(file, signal.T, rate, subtype, format="WAV")
    return file.getvalue()


def npz(frames):
    file = io.BytesIO()
    np.savez_compressed(file, data=frames)
    return file.getvalue()


def pt(value):
    import torch

    file = io.BytesIO()
    torch.save(torch.from_numpy(value) if isinstance(value, np.ndarray) else value, file)
    return file.getvalue()


def video(path, frames, sound=None):
    """Lossless grey pictures, and optionally sound, in Matroska whatever the suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="matroska") as container:
        picture = container.add_stream("ffv1", rate=25, width=frames.shape[2], height=frames.shape[1], pix_fmt="gray")
        if sound is not None:
            track = container.add_stream("pcm_s16le", rate=16000, layout="mono")
            block = av.AudioFrame.from_ndarray((sound * 32768).astype(np.int16)[None], format="s16", layout="mono")
            block.sample_rate, block.pts = 16000, 0
            container.mux(track.encode(block))
        for frame in frames:
            container.mux(picture.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
        container.mux(picture.encode())


def shard(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))


def sim_members(key, mixture, target, mouth, clip="0VJqrlH9cdI/50001"):
    record = {
        "target": f"/data/lrs3/trainval/{clip}.mp4",
        "room": {"dimensions": [5, 4, 3], "mic_center": [2, 2, 1.5], "t60": 0.45},
        "target_position": {"start": [1, 1, 1], "end": [1, 1, 1], "moving": False},
        "components": [
            {"type": kind, "path": "x.flac", "sir_db": sir_db, "position": None}
            for kind, sir_db in [("near", 9.98), ("near", 14.63), ("far", 25.0), ("env", 6.0)]
        ],
        "scene_name": "large_public",
        "transcript": f"WORDS OF {key}",
    }
    return {
        f"{key}.mix.wav": wav(mixture),
        f"{key}.target.wav": wav(target),
        f"{key}.mouths.pt": pt(np.repeat(mouth[..., None], 3, axis=3)),
        f"{key}.json": json.dumps(record).encode(),
    }


SIM_CLIPS = [  # four in train, two in val, four in test
    *("0VJqrlH9cdI/00001", "0VJqrlH9cdI/00002", "t2gbcVaZ448/00004", "aB3_1_2-xyz/50001"),
    *("valvalval01/00001", "valvalval01/00002"),
    *("0VJqrlH9cdI/00001", "t2gbcVaZ448/00004", "aB3_1_2-xyz/50002", "testtest-01/00001"),
]


def sim(root, sizes=(("train", 2), ("validation", 1), ("test", 2)), per_shard=2):
    rng, truth = np.random.default_rng(1), {}
    for split, shards in sizes:
        for number in range(shards):
            members = {}
            for _ in range(per_shard):
                key, frames = f"00001_00_{len(truth):05d}", 25 + len(truth) % 7
                target = voice(rng, 4, frames * 640 - 128)
                truth[key] = {
                    "mixture": target + voice(rng, *target.shape),
                    "target": target,
                    "mouth": lips(rng, frames),
                }
                members |= sim_members(key, **truth[key], clip=SIM_CLIPS[(len(truth) - 1) % len(SIM_CLIPS)])
            shard(root / split / f"{split}-{number:06d}.tar", members)
    return truth


def two_mix(root, utterances=LRS2, gains=(0.53084, -0.53084), splits=("tr", "cv", "tt"), audio="audio/wav16k/min"):
    rng, truth = np.random.default_rng(2), {}
    mouths = {utterance: lips(rng, 50) for utterance in utterances}
    for utterance, frames in mouths.items():
        put(root / "mouths" / f"{utterance}.npz", npz(frames))
    for turn, split in enumerate(splits):
        for first in range(2):
            talkers = [utterances[(first + at) % len(utterances)] for at in range(len(gains))]
            levels = [gain * (turn + 1) for gain in gains]
            name = "_".join(f"{talker}_{gain:.5g}" for talker, gain in zip(talkers, levels, strict=True))
            sources = voice(rng, len(gains), 32000)
            put(root / audio / split / "mix" / f"{name}.wav", wav(sources.sum(axis=0)))
            for own, source in enumerate(sources):
                put(root / audio / split / f"s{own + 1}" / f"{name}.wav", wav(source))
                truth[f"s{own + 1}_{name}"] = {
                    "mixture": sources.sum(axis=0),
                    "target": source,
                    "near": np.delete(sources, own, axis=0),
                    "mouth": mouths[talkers[own]],
                    "near_mouths": [mouths[talker] for talker in talkers if talker != talkers[own]],
                }
    return truth


def real_line(key, recording, speaker, part, text):
    return {
        "inference_id": key,
        "recording_key": recording,
        "speaker_id": speaker,
        "part_order": part,
        "recording_reference_text": text,
        "recording_reference_file": f"references/{speaker}.wav",
        "mouthroi": f"mouth/{key}.npz",
    }


REAL = [
    real_line("small_indoor/study_room/2-3", "small_indoor/study_room/2", "p2", 1, "one two three four"),
    real_line("small_indoor/study_room/2-10", "small_indoor/study_room/2", "p2", 2, "one two three four"),
    real_line("outdoor/street/2-3", "outdoor/street/2", "p7", 1, "five six"),
]


def real(root, records=REAL):
    rng, truth = np.random.default_rng(3), {}
    voices = {speaker: voice(rng, 24000) for speaker in ("p2", "p7")}
    for speaker, sound in voices.items():
        put(root / "references" / f"{speaker}.wav", wav(sound))
    for record in records:
        stereo, mouth, key = voice(rng, 2, 25600), lips(rng, 40), record["inference_id"]
        put(root / "audio/inference" / f"{key}.wav", wav(stereo))
        put(root / "mouth" / f"{key}.npz", npz(mouth))
        put(root / "faces" / f"{key}.mp4", b"not needed")
        truth[key] = {"mixture": stereo.mean(axis=0), "mouth": mouth, "enrolment": voices[record["speaker_id"]]}
    put(root / "metadata.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    return truth


def videos(root, names=("ann/one.mkv", "ann/Two words.MKV", "bob/one.mkv")):
    rng, truth = np.random.default_rng(4), {}
    for name in names:
        truth[name.rpartition(".")[0]] = item = {"mixture": voice(rng, 19200), "mouth": lips(rng, 30)}
        video(root / name, item["mouth"], item["mixture"])
    return truth


LIST = """\
train,train,id08108,RCODGWdfzdY/00197,0,train,id07077,oi72_HHDWY4/00288,0.8976636599379368,1.024
val,train,id07077,oi72_HHDWY4/00288,0,train,id08108,RCODGWdfzdY/00197,-7.25,1.0
test,test,0VJqrlH9cdI,00001,0,train,id08108,RCODGWdfzdY/00197,9.5,1.5
test,train,id07077,oi72_HHDWY4/00288,0,test,0VJqrlH9cdI,00001,-3.125,1.12
"""


def clearervoice(root):
    """The list's path, and each utterance's sound and lips."""
    rng, truth = np.random.default_rng(5), {}
    paths = ["train/id08108/RCODGWdfzdY/00197", "train/id07077/oi72_HHDWY4/00288", "test/0VJqrlH9cdI/00001"]
    for path, frames, level in zip(paths, (30, 28, 40), (1, 2, 8), strict=True):
        truth[path] = sound, mouth = voice(rng, frames * 640) * level, lips(rng, frames)
        put(root / "audio_clean" / f"{path}.wav", wav(sound))
        video(root / "orig" / f"{path}.mp4", mouth, sound)
    return put(root / "mixture_data_list_2mix.csv", LIST), truth


def assert_holds(dataset, truth):
    assert sorted(example.id for example in dataset) == sorted(truth)
    for example, samples in zip(dataset, dataset.table["samples"], strict=True):
        assert example.mixture.dtype == np.float32 and example.mixture.shape[-1] == samples
        for name, expected in truth[example.id].items():
            np.testing.assert_array_equal(getattr(example, name), expected, err_msg=name)
