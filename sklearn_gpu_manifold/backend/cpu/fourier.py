"""Convolution by fast Fourier transforms of 16 lines at once, one in each lane of the vectors.

Place j of a real line of n is first twisted by the angle πj / 2n. A complex transform of length n
then gives the odd frequencies of the line padded to 2n, which serve as well as the usual ones.
The columns go first. The real and imaginary parts of their spectra are then rows to filter.
The filter also conjugates, so that the forward transform is its own inverse.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..declarations import Array, Item, Scalar, device_function, kernel
from ..device import Device
from ..fourier import Convolution
from ..vocabulary import advance, group_id, private_array

_LINES = 16
_PLACE = 2 * _LINES  # a block holds, for each place on its lines, real and then imaginary parts
_FOUR_PLACES = 4 * _PLACE
_HALF, _SINE_OF_60 = np.float32(0.5), np.float32(math.sqrt(3) / 2)
_FORWARD, _FILTER, _BACK = range(3)


class _Plan(NamedTuple):
    """How to transform the lines along one axis."""

    length: int
    n_stages: int
    radices: Array  # a 2 comes only last, where it needs no root
    roots: Array  # all `4 * length` roots of unity, as pairs
    n_blocks: int
    n_groups: int
    buffers: Array  # two for each group: a stage reads one and writes the other
    buffer_size: int
    width: int = _LINES  # not compiled in: LLVM would unroll light loops, and not vectorise them

    @classmethod
    def of(cls, device: Device, length: int, n_lines: int, most_groups: int) -> _Plan:
        radices, rest = list[int](), length
        for radix in (4, 3, 2):
            while rest % radix == 0:
                radices, rest = [*radices, radix], rest // radix
        if rest != 1:
            raise ValueError(f"A side of {length} has a prime factor above 3.")
        roots = np.exp(-0.5j * np.pi / length * np.arange(4 * length)).astype(np.complex64)
        stages = len(radices), np.array(radices, np.int64), roots.view(np.float32)
        n_blocks, size = -(-n_lines // _LINES), -(-length // _LINES) * _LINES * _PLACE
        buffers = device.empty((min(most_groups, n_blocks), 2, size), np.float32)
        buffers[:] = 0  # the filter reads past the last row of spectra
        return cls(length, *stages, n_blocks, len(buffers), buffers, size)


class _Lines(NamedTuple):
    """Where real lines lie. Their places come in tiles of 16."""

    values: Array
    line_stride: int
    place_stride: int
    tile_stride: int


class CpuConvolution(Convolution):
    """Three launches, whose result no thread count changes."""

    only_launches = True

    def __init__(self, rows: int, columns: int, device: Device) -> None:
        self._down = _Plan.of(device, rows, columns, columns)  # its buffers keep all the spectra
        self._across = _Plan.of(device, columns, 2 * rows, device.concurrency)
        self._response = device.empty((self._across.n_blocks, columns, _LINES), np.float32)
        self.pitch = self._down.n_blocks * _LINES
        self.signal, self.result = device.zeros((2, rows, self.pitch), np.float32)

    def set_filter(self, taps: Array, row_gains: Array, column_gains: Array) -> None:
        rows, columns = self._down.length, self._across.length
        response = _odd_frequencies(taps[: rows + 1, : columns + 1].T, row_gains)
        response = _odd_frequencies(response.T, column_gains)
        by_line = np.zeros((len(self._response) * _LINES, columns), np.float32)
        by_line[: 2 * rows : 2], by_line[1 : 2 * rows : 2] = response, -response
        self._response[:] = by_line.reshape(-1, _LINES, columns).transpose(0, 2, 1)

    def run(self, device: Device) -> Array:
        down, pitch = self._down, self.pitch
        spectra = down.buffers.reshape(-1)[down.n_stages % 2 * down.buffer_size :]
        for plan, step, lines in [
            (down, _FORWARD, _Lines(self.signal, 1, pitch, _LINES * pitch)),
            (self._across, _FILTER, _Lines(spectra, _LINES, 1, 2 * down.buffer_size)),
            (down, _BACK, _Lines(self.result, 1, pitch, _LINES * pitch)),
        ]:
            device.for_each_group(_pass_over, plan.n_groups, plan, step, lines, self._response)
        return self.result


def _odd_frequencies(half: NDArray[np.float32], gains: NDArray[np.float32]) -> NDArray[np.float32]:
    """The response of even filters, from half a period in each row, in a transform's order."""
    length = half.shape[1] - 1
    usual = fft.dct(half, 1, workers=1) * (gains[: length + 1] / length)
    odd = fft.dct(fft.idct(usual, 1, workers=1)[:, :length], 3, workers=1)
    return np.hstack([odd[:, ::2], odd[:, 1::2][:, ::-1]])


@kernel
def _pass_over(item: Item, plan: _Plan, step: int, lines: _Lines, response: Array) -> None:
    """A group owns some blocks of lines. It transforms them, filters them, or transforms back.

    One kernel takes all three steps, so that the transform is compiled once.
    """
    own = advance(plan.buffers, group_id(item) * 2 * plan.buffer_size)
    for block in range(group_id(item), plan.n_blocks, plan.n_groups):
        values, at = advance(lines.values, block * _LINES * lines.line_stride), 0
        if step == _BACK:
            at = (plan.n_stages & 1) * plan.buffer_size
        else:
            _twist(plan, lines, values, own)
        for turn in range(2 if step == _FILTER else 1):
            if turn:
                _filter(plan, advance(response, block * plan.length * _LINES), advance(own, at))
            at = _transform(plan, own, at)
        if step != _FORWARD:
            _untwist(plan, advance(own, at), lines, values)


@device_function
def _offset(lines: _Lines, place: int) -> int:
    return place // _LINES * lines.tile_stride + place % _LINES * lines.place_stride


@device_function
def _twist(plan: _Plan, lines: _Lines, values: Array, buffer: Array) -> None:
    for j in range(plan.length):
        real = advance(values, _offset(lines, j))
        place, x, y = advance(buffer, j * _PLACE), plan.roots[2 * j], plan.roots[2 * j + 1]
        for i in range(plan.width):
            value = real[i * lines.line_stride]
            place[i], place[_LINES + i] = value * x, value * y


@device_function
def _untwist(plan: _Plan, buffer: Array, lines: _Lines, values: Array) -> None:
    for j in range(plan.length):
        real = advance(values, _offset(lines, j))
        place, x, y = advance(buffer, j * _PLACE), plan.roots[2 * j], plan.roots[2 * j + 1]
        for i in range(plan.width):
            real[i * lines.line_stride] = place[i] * x - place[_LINES + i] * y


@device_function
def _filter(plan: _Plan, response: Array, buffer: Array) -> None:
    for j in range(plan.length):
        place = advance(buffer, j * _PLACE)
        for i in range(plan.width):
            gain = response[j * _LINES + i]
            place[i], place[_LINES + i] = gain * place[i], -gain * place[_LINES + i]


@device_function
def _transform(plan: _Plan, buffers: Array, at: int) -> int:
    """Stockham's stages, from the buffer at an offset. Return the offset of the result."""
    joined = private_array(_FOUR_PLACES, np.float32)  # overlaps nothing, so the joins vectorise
    run = 1  # the product of the radices so far
    for stage in range(plan.n_stages):
        radix = plan.radices[stage]
        gap = plan.length // radix * _PLACE
        source, target = advance(buffers, at), advance(buffers, plan.buffer_size - at)
        if radix == 2:
            for i in range(gap):
                a, b = source[i], source[gap + i]
                target[i], target[gap + i] = a + b, a - b
        else:
            for start in range(0, plan.length // radix, run):
                for k in range(run):
                    legs = advance(source, (start + k) * _PLACE)
                    out = advance(target, (radix * start + k) * _PLACE)
                    if radix == 3:
                        _join_three(legs, gap, plan.roots, 4 * start, joined)
                        _deal(plan, joined, 3, out, run * _PLACE)
                    else:
                        _join_four(legs, gap, plan.roots, 4 * start, joined)
                        _deal(plan, joined, 4, out, run * _PLACE)
        at, run = plan.buffer_size - at, run * radix
    return at


@device_function
def _join_three(legs: Array, gap: int, roots: Array, turn: int, joined: Array) -> None:
    for i in range(_LINES):
        x, y, line = advance(legs, i), advance(legs, _LINES + i), advance(joined, i)
        ax, ay, bx, by, cx, cy = x[0], y[0], x[gap], y[gap], x[2 * gap], y[2 * gap]
        px, py = ax - _HALF * (bx + cx), ay - _HALF * (by + cy)
        qx, qy = _SINE_OF_60 * (by - cy), _SINE_OF_60 * (cx - bx)
        line[0], line[_LINES] = ax + (bx + cx), ay + (by + cy)
        _write_turned(line, 1, px + qx, py + qy, roots, turn)
        _write_turned(line, 2, px - qx, py - qy, roots, turn)


@device_function
def _join_four(legs: Array, gap: int, roots: Array, turn: int, joined: Array) -> None:
    for i in range(_LINES):
        x, y, line = advance(legs, i), advance(legs, _LINES + i), advance(joined, i)
        ax, ay, bx, by = x[0], y[0], x[gap], y[gap]
        cx, cy, dx, dy = x[2 * gap], y[2 * gap], x[3 * gap], y[3 * gap]
        ax, ay, cx, cy = ax + cx, ay + cy, ax - cx, ay - cy
        bx, by, dx, dy = bx + dx, by + dy, by - dy, dx - bx
        line[0], line[_LINES] = ax + bx, ay + by
        _write_turned(line, 1, cx + dx, cy + dy, roots, turn)
        _write_turned(line, 2, ax - bx, ay - by, roots, turn)
        _write_turned(line, 3, cx - dx, cy - dy, roots, turn)


@device_function
def _write_turned(line: Array, place: int, x: Scalar, y: Scalar, roots: Array, turn: int) -> None:
    u, v = roots[2 * place * turn], roots[2 * place * turn + 1]
    line[place * _PLACE], line[place * _PLACE + _LINES] = x * u - y * v, x * v + y * u


@device_function
def _deal(plan: _Plan, joined: Array, n_places: int, out: Array, gap: int) -> None:
    for place in range(n_places):
        for i in range(2 * plan.width):
            out[place * gap + i] = joined[place * _PLACE + i]
