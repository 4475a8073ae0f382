"""Faces in one picture: YuNet finds them, and MediaPipe's Face Mesh places points on them.

A point is a complex number x + iy in pixels, so that one complex factor both scales and turns.
"""

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from realssa.media.video import Image
from realssa.storage.weights import web_file

type Points = NDArray[np.complex128]

_DETECTOR = (
    "yunet_n_640_640.onnx",
    "https://raw.githubusercontent.com/ShiqiYu/libfacedetection.train/"
    "0047ac24afb1a50a0c6105001c89d1b5b805dbf1/onnx/yunet_n_640_640.onnx",
    "25a606a145a5b6d7271ae138fbd00eba91dad8b83222ae3f2c7ecd0f4a7b0e31",
)
_MESH = (
    "face_landmark.tflite",
    "https://storage.googleapis.com/mediapipe-assets/face_landmark.tflite",
    "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
)
_DETECTOR_SCORE = 0.7
_MESH_PX = 192
_MESH_LOGIT = 0.0
_MARGIN = 1.4  # side of the mesh's input over the face's longer side

# Mesh points for iBUG's nose base and eye corners (33, 36, 39, 42, 45), where those lie on the lip-reading
# literature's 256-pixel mean face, and mesh points for iBUG's twenty lip points.
_ANCHORS = [2, 33, 133, 362, 263]
_MEAN_FACE = np.array([128.870 + 137.303j, 92.522 + 94.369j, 112.772 + 94.944j, 145.525 + 94.535j, 166.677 + 93.566j])
_LIPS = [61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181, 78, 82, 13, 312, 308, 317, 14, 87]


class Square(NamedTuple):
    """A square in a picture. `side` runs along its top edge, from left to right."""

    centre: complex
    side: complex


class Face(NamedTuple):
    """Where a face and its mouth are in a picture."""

    square: Square
    mouth: complex
    step: complex  # one pixel of the mean face, along its x axis, in the picture's pixels


class FaceFinder:
    """The two networks, loaded."""

    def __init__(self) -> None:
        detector = str(web_file(*_DETECTOR))
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # it warns about its own defaults
        self._detector = cv2.FaceDetectorYN.create(detector, "", (320, 320), _DETECTOR_SCORE)
        cv2.utils.logging.setLogLevel(level)
        self._mesh = cv2.dnn.readNetFromTFLite(str(web_file(*_MESH)))
        self._outputs = self._mesh.getUnconnectedOutLayersNames()

    def detect(self, picture: Image, longest_px: int) -> list[Square]:
        """Rough places of the faces in an RGB picture that is first shrunk to `longest_px`, with the eyes level."""
        shrink = min(1.0, longest_px / max(picture.shape))
        small = cv2.resize(picture, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        self._detector.setInputSize((small.shape[1], small.shape[0]))
        _, rows = self._detector.detect(cv2.cvtColor(small, cv2.COLOR_RGB2BGR))
        squares = []
        for row in [] if rows is None else np.asarray(rows, np.float64) / shrink:
            corner, size, left_eye, right_eye = row[:8].view(np.complex128)
            level = np.exp(1j * np.angle(right_eye - left_eye))
            squares.append(Square(corner + size / 2, _MARGIN * max(size.real, size.imag) * level))
        return squares

    def locate(self, picture: Image, near: Square) -> Face | None:
        """The face that lies roughly in `near`, or None if there is none."""
        self._mesh.setInput(cv2.dnn.blobFromImage(cut(picture, near, _MESH_PX), 1 / 255))
        logit, mesh = sorted(self._mesh.forward(self._outputs), key=np.size)  # their order varies with OpenCV
        if logit.item() < _MESH_LOGIT:
            return None
        x, y, _ = np.asarray(mesh, np.float64).reshape(-1, 3).T / _MESH_PX - 0.5
        return _face(near.centre + near.side * (x + 1j * y))


@functools.cache
def face_finder() -> FaceFinder:
    """This process's finder. The first call may download the two models."""
    return FaceFinder()


def cut(picture: Image, square: Square, size_px: int) -> Image:
    """Resample `square` to `size_px` × `size_px`. A large square is oversampled and averaged, against aliasing."""
    fine_px = size_px * min(math.ceil(abs(square.side) / size_px / 1.5), 4)
    step = square.side / fine_px
    corner = square.centre - step * (fine_px - 1) / 2 * (1 + 1j)
    to_picture = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fine = cv2.warpAffine(picture, to_picture, (fine_px, fine_px), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    if fine_px > size_px:
        fine = cv2.resize(fine, (size_px, size_px), interpolation=cv2.INTER_AREA)
    return np.asarray(fine, np.uint8)


def _face(points: Points) -> Face:
    template = _MEAN_FACE - _MEAN_FACE.mean()
    step = complex(np.vdot(template, points[_ANCHORS]) / np.vdot(template, template))  # least-squares similarity
    level = step / abs(step)
    upright = points / level
    low, high = (complex(edge(upright.real), edge(upright.imag)) for edge in (np.min, np.max))
    longer = max((high - low).real, (high - low).imag)
    return Face(Square((low + high) / 2 * level, _MARGIN * longer * level), complex(points[_LIPS].mean()), step)
