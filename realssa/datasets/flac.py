"""A FLAC encoder (RFC 9639) for 16-bit sound: fixed predictors and Rice codes, as libFLAC's fastest setting has.

It leaves out the optional MD5 sum, since shards have checksums of their own. That and its lack of a search make it
several times as fast as libFLAC, whose time would be a third of generating. Any decoder reads its files.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from realssa.units import SAMPLE_RATE

MOST_CHANNELS = 8

_BLOCK = 1152
_FRAME_BYTES = 16
"""At most so much of a frame is header and checksum."""
_SAMPLE_BYTES = 3
"""At most so much is spent on a sample, on average: 15 bits and a quotient that averages under 4."""


def _crc_tables(polynomial: int, bits: int) -> NDArray[np.int32]:
    """Row n holds the checksum of each byte followed by n zero bytes."""
    tables, crc = [], np.arange(256, dtype=np.int32) << (bits - 8)
    for _ in range(8):
        for _ in range(8):
            crc = ((crc << 1) ^ (crc >> (bits - 1)) * polynomial) & (2**bits - 1)
        tables.append(crc)
    return np.array(tables)


_CRC8, _CRC16 = _crc_tables(0x07, 8)[0], _crc_tables(0x8005, 16)


def encode(pcm: NDArray[np.int16]) -> bytes:
    """A whole file, from channels × samples at 16 kHz."""
    channels, samples = pcm.shape
    stream = SAMPLE_RATE << 44 | (channels - 1) << 41 | (16 - 1) << 36 | samples
    unknown_frame_sizes, unknown_md5 = bytes(6), bytes(16)
    info = 2 * _BLOCK.to_bytes(2) + unknown_frame_sizes + stream.to_bytes(8) + unknown_md5
    last_metadata_block = b"\x80" + len(info).to_bytes(3)
    return b"".join([b"fLaC", last_metadata_block, info, _frames(np.ascontiguousarray(pcm)).data])


@numba.njit(cache=True, nogil=True)
def _frames(pcm: NDArray[np.int16]) -> NDArray[np.uint8]:
    channels, samples = pcm.shape
    count, most_bytes = -(-samples // _BLOCK), _FRAME_BYTES + channels * _BLOCK * _SAMPLE_BYTES
    out, size = np.empty(count * most_bytes, np.uint8), 0
    words, folded = np.empty(most_bytes // 4, np.uint32), np.empty(_BLOCK, np.uint32)
    for number in range(count):
        first, last = number * _BLOCK, min((number + 1) * _BLOCK, samples)
        frame = out[size:]
        length = _header(frame, number, channels, last - first)
        bits = (np.uint64(0), np.uint64(0))
        for channel in range(channels):
            bits = _subframe(words, bits, pcm[channel][first:last], folded)
        length += _as_bytes(words, bits, frame[length:])
        crc = _crc16(frame[:length])
        frame[length], frame[length + 1] = crc >> 8, crc & 0xFF
        size += length + 2
    return out[:size]


@numba.njit(cache=True, nogil=True)
def _header(frame: NDArray[np.uint8], number: int, channels: int, samples: int) -> int:
    frame[0], frame[1] = 0xFF, 0xF8  # the sync code, for blocks of a fixed size
    frame[2] = 0x75  # the block's size follows in 16 bits; 16 kHz
    frame[3] = (channels - 1) << 4 | 0x08  # independent channels; 16 bits
    further = 0  # the frame's number is coded as UTF-8 would code it
    while number >= (0x40 << 5 * further if further else 0x80):
        further += 1
    frame[4] = (0xFF80 >> further & 0xFF if further else 0) | number >> 6 * further
    for place in range(further):
        frame[4 + further - place] = 0x80 | number >> 6 * place & 0x3F
    length = 7 + further
    frame[length - 2], frame[length - 1] = (samples - 1) >> 8, (samples - 1) & 0xFF
    frame[length] = 0
    for byte in frame[:length]:
        frame[length] = _CRC8[frame[length] ^ byte]
    return length + 1


@numba.njit(cache=True, nogil=True)
def _subframe(words: NDArray, bits: tuple, signal: NDArray[np.int16], folded: NDArray) -> tuple:
    if signal.min() == signal.max():
        return _put(words, bits, signal[0] & 0xFFFF, 24)  # of the type "constant", which is eight zeros
    order = _best_order(signal)
    bits = _put(words, bits, (0x08 | order) << 1, 8)
    for warm_up in signal[:order]:
        bits = _put(words, bits, warm_up & 0xFFFF, 16)
    folded = folded[: len(signal) - order]
    mean, low_bits = _fold_residual(signal, order, folded) // len(folded), 0
    while low_bits < 14 and mean >> low_bits > 1:
        low_bits += 1
    bits = _put(words, bits, low_bits, 10)  # after six zeros: Rice codes, in one partition
    stop = 1 << low_bits
    for index in range(len(folded)):
        zeros = np.int64(folded[index]) >> low_bits
        while zeros > 16:
            bits, zeros = _put(words, bits, 0, 16), zeros - 16
        bits = _put(words, bits, stop | folded[index] & (stop - 1), zeros + 1 + low_bits)
    return bits


@numba.njit(cache=True, nogil=True)
def _best_order(signal: NDArray[np.int16]) -> int:
    """How many times to take differences so that the least is left."""
    plain = once = twice = np.int32(0)
    for t in range(len(signal) - 2):
        a, b, c = np.int32(signal[t]), np.int32(signal[t + 1]), np.int32(signal[t + 2])
        plain = np.int32(plain + abs(c))
        once = np.int32(once + abs(np.int32(c - b)))
        twice = np.int32(twice + abs(np.int32(c - 2 * b + a)))
    return 0 if plain <= min(once, twice) else 1 if once <= twice else 2


@numba.njit(cache=True, nogil=True)
def _fold_residual(signal: NDArray[np.int16], order: int, folded: NDArray) -> int:
    """Write the differences as 0, −1, 1, −2, … → 0, 1, 2, 3, …, and give their sum."""
    now, before, earlier = signal[order:], signal[max(order - 1, 0) :], signal
    total, weight = 0, order // 2
    for t in range(len(folded)):
        residual = np.int32(now[t] - order * before[t] + weight * earlier[t])
        folded[t] = (residual << 1) ^ (residual >> 31)
        total += folded[t]
    return total


@numba.njit(cache=True, nogil=True, inline="always")
def _put(words: NDArray, bits: tuple, value: int, width: int) -> tuple:
    """Append up to 32 bits. `bits` is the latest 64 and the count of all. A word is rewritten until it is whole."""
    latest, count = bits[0] << np.uint64(width) | np.uint64(value), bits[1] + np.uint64(width)
    words[bits[1] >> np.uint64(5)] = latest >> (count & np.uint64(31))
    return latest, count


@numba.njit(cache=True, nogil=True)
def _as_bytes(words: NDArray, bits: tuple, out: NDArray[np.uint8]) -> int:
    """Write the bits, padded to a whole byte, and give the count of bytes."""
    count = np.int64(bits[1])
    _put(words, bits, 0, 32 - count % 32)
    for index in range(count // 32 + 1):
        word = words[index]
        for place in range(4):
            out[4 * index + place] = word >> (24 - 8 * place) & 0xFF
    return (count + 7) // 8


@numba.njit(cache=True, nogil=True)
def _crc16(content: NDArray[np.uint8]) -> int:
    """Eight bytes at a step, since only two of them wait for the step before."""
    crc = 0
    for step in range(len(content) // 8):
        at = 8 * step
        crc = _CRC16[7, np.uint8(content[at] ^ crc >> 8)] ^ _CRC16[6, np.uint8(content[at + 1] ^ crc)]
        for place in range(2, 8):
            crc ^= _CRC16[7 - place, content[at + place]]
    for byte in content[len(content) // 8 * 8 :]:
        crc = (crc << 8 & 0xFFFF) ^ _CRC16[0, byte ^ crc >> 8]
    return crc
