"""Time from a GRID video to its mouth crops, in CPU milliseconds a frame, decoding included.

    python benchmarks/mouths.py GRID_FOLDER [--mediapipe PYTHON]

The peers are the usual script, which runs the same two networks on every frame, and MediaPipe's own tracker.
MediaPipe 0.10.21 needs NumPy 1, so it runs under the interpreter of another environment.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

ROUNDS = 2


def cost_ms(crop: Callable[[Path], int], clips: list[Path]) -> float:
    """The best of a few rounds, after one clip to warm up. `crop` returns its number of frames."""
    crop(clips[0])
    costs = []
    for _ in range(ROUNDS):
        start = time.process_time()
        frames = sum(map(crop, clips))
        costs.append(1000 * (time.process_time() - start) / frames)
    return min(costs)


def ours(clip: Path) -> int:
    from realssa.media.mouths import read_mouths

    return len(read_mouths(clip))


def every_frame(clip: Path) -> int:
    from realssa.media.faces import Square, cut, face_finder
    from realssa.media.video import Film

    finder, crops = face_finder(), []
    for picture in Film(clip).pictures("rgb24"):
        if face := finder.locate(picture, finder.detect(picture, 640)[0]):
            crops.append(cut(picture, Square(face.mouth, 96 * face.step), 96))
    return len(crops)


def mediapipe_cropper() -> Callable[[Path], int]:
    """Tracking mode with one graph for all clips, and an upright crop with no alignment: its cheapest use."""
    import cv2
    import mediapipe

    cv2.setNumThreads(1)
    mesh = mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=False, max_num_faces=1)

    def crop(clip: Path) -> int:
        video, crops = cv2.VideoCapture(str(clip), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), []
        while (frame := video.read()[1]) is not None:
            faces = mesh.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)).multi_face_landmarks
            lip = faces[0].landmark[13] if faces else None
            centre = (lip.x * frame.shape[1], lip.y * frame.shape[0]) if lip else (0, 0)
            crops.append(cv2.getRectSubPix(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (96, 96), centre))
        return len(crops)

    return crop


def centre_errors_px(clip: Path) -> np.ndarray:
    """How far key frames and optical flow put the mouth from where landmarks on every frame do, in crop pixels."""
    from realssa.media.cropping import refined
    from realssa.media.tracks import KEY_EVERY, follow_faces, mouth_path
    from realssa.media.video import Film

    film = Film(clip)
    exact, quick = (
        mouth_path(follow_faces(film.key_pictures(every), every, small_too=False), film.frames, film.shots)
        for every in (1, KEY_EVERY)
    )
    centre = np.array([centre for _, centre, _, _ in refined(Film(clip).pictures("gray"), quick)])
    return np.abs((centre - exact.centre) / exact.step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grid", type=Path)
    parser.add_argument("--mediapipe", metavar="PYTHON", help="an interpreter that has mediapipe 0.10.21")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    clips = sorted({clip.parent: clip for clip in sorted(options.grid.glob("s*/*.mpg"))}.values())
    if not clips:
        sys.exit(f"{options.grid} holds no s<N>/<code>.mpg files.")
    if options.as_peer:
        print(cost_ms(mediapipe_cropper(), clips))
        return
    costs = {"realssa": cost_ms(ours, clips), "every frame": cost_ms(every_frame, clips[:3])}
    if options.mediapipe:
        command = [options.mediapipe, __file__, str(options.grid), "--as-peer"]
        costs["MediaPipe"] = float(subprocess.run(command, check=True, capture_output=True).stdout)
    print(f"{len(clips)} speakers, one clip each")
    for name, cost in costs.items():
        print(f"{name:12} {cost:5.2f} ms a frame   {cost / costs['realssa']:.1f} x")
    errors = np.concatenate([centre_errors_px(clip) for clip in clips])
    print(f"mouth centre against every-frame landmarks: mean {errors.mean():.2f} px, worst {errors.max():.2f} px")


if __name__ == "__main__":
    main()
