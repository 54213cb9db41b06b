"""How rows are cut into chunks, which of them stay on the device, and how a function visits all."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...backend import Device
from ...inputs import Source
from ..measures import BLOCK_ROWS
from ..problem import Problem

Result = TypeVar("Result")

# Larger chunks spread the cost of a visit over more rows, but leave less room for those that stay.
_MOST_CHUNK_BYTES = 2**31
_CHUNKS_IN_MEMORY = 8
_SPARE_CHUNKS = 2  # room for the chunk that passes through, and for the allocator's waste
# Cuts go by the most that any device takes, so that they are the same wherever a block ends up.
_MOST_VALUE_COPIES, _MOST_ROW_BYTES = 3, 128


class Block(NamedTuple):
    """Consecutive rows, as their owner holds them."""

    first: int  # the number of the first among all the rows
    source: Source
    weights: NDArray[np.float64] | None


@dataclass
class Memory:
    """What a chunk keeps between visits. It only saves time: any of it may be lost."""

    stays: bool  # whether it may hold device arrays
    problem: Problem | None = None
    _stamp: int | None = None
    _state: Any = None

    def keep(self, stamp: int, state: Any) -> None:
        """Remember `state`, under the driver's name for the question that it answers."""
        self._stamp, self._state = stamp, state

    def peek(self, stamp: int) -> Any:
        """The state that was kept under this stamp, or None."""
        return self._state if self._stamp == stamp else None

    def take(self, stamp: int) -> Any:
        """`peek`, for a visit that will change the state: if that fails, none is left."""
        state, self._stamp, self._state = self.peek(stamp), None, None
        return state


class Chunk(NamedTuple):
    """A part of a block that fits the device, during one visit."""

    device: Device
    block: Block
    part: slice
    memory: Memory

    @property
    def first(self) -> int:
        """The number of its first row among all the rows."""
        return self.block.first + self.part.start

    @property
    def n_rows(self) -> int:
        """The number of its rows."""
        return self.part.stop - self.part.start

    @property
    def weights(self) -> NDArray[np.float64] | None:
        """Its rows' weights, if the user gave any."""
        return None if self.block.weights is None else self.block.weights[self.part]


class Chunks(Protocol):
    """All the rows of a fit."""

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""

    def reduce(
        self, visit: Callable[[Chunk], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Visit every chunk, and combine the results in any order.

        A visit may be repeated or find the chunk's memory empty, and must give the same result.
        """


def collect(chunks: Chunks, visit: Callable[..., Result], *arguments: Any) -> dict[int, Result]:
    """`visit(chunk, *arguments)` for each chunk, in order, under the number of its first row."""
    found = chunks.reduce(functools.partial(_by_first_row, visit, arguments), operator.or_)
    return dict(sorted(found.items()))


def chunk_bytes_within(free_bytes: float) -> int:
    """How much memory one chunk may take."""
    return max(min(int(free_bytes) // _CHUNKS_IN_MEMORY, _MOST_CHUNK_BYTES), 1)


class Shelf:
    """The memories of some blocks' chunks on one device. Chunks stay there while `room` lasts."""

    def __init__(
        self, device: Device, chunk_bytes: int, room: float, cost: Callable[[Device, Source], int]
    ) -> None:
        self.device, self._chunk_bytes, self._cost = device, chunk_bytes, cost
        self._room = room - _SPARE_CHUNKS * chunk_bytes
        self._parts: dict[int, list[slice]] = {}
        self._memories: dict[int, Memory] = {}

    def reduce(
        self,
        blocks: list[Block],
        visit: Callable[[Chunk], Result],
        combine: Callable[[Result, Result], Result],
    ) -> Result:
        """`Chunks.reduce`, over these blocks."""
        chunks = (chunk for block in blocks for chunk in self._chunks(block))
        return functools.reduce(combine, map(visit, chunks))

    def _chunks(self, block: Block) -> Iterator[Chunk]:
        if block.first not in self._parts:
            self._parts[block.first] = _cut(block.source, self._chunk_bytes)
        for part in self._parts[block.first]:
            if (first := block.first + part.start) not in self._memories:
                rows = block.source._replace(rows=block.source.rows[part])
                self._room -= self._cost(self.device, rows)
                if rows.is_sparse:  # even a device that shares memory holds a copy: the slice
                    self._room -= rows.n_bytes - rows.bytes_to_upload(self.device)
                self._memories[first] = Memory(stays=self._room >= 0)
            yield Chunk(self.device, block, part, self._memories[first])


class Streamed:
    """`Chunks` of one matrix, which pass through one device."""

    def __init__(self, shelf: Shelf, source: Source, weights: NDArray[np.float64] | None) -> None:
        self.shape, self._shelf, self._block = source.shape, shelf, Block(0, source, weights)

    def reduce(
        self, visit: Callable[[Chunk], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Visit the chunks in turn."""
        return self._shelf.reduce([self._block], visit, combine)


def _by_first_row(
    visit: Callable[..., Result], arguments: tuple[Any, ...], chunk: Chunk
) -> dict[int, Result]:
    return {chunk.first: visit(chunk, *arguments)}


def _cut(source: Source, chunk_bytes: int) -> list[slice]:
    """Parts that start where the blocks of `block_sums` do, so that those round as in memory."""
    n_rows, n_features = source.shape
    starts = np.arange(0, n_rows, BLOCK_ROWS)
    n_values = source.rows.indptr[starts] if source.is_sparse else starts * n_features
    n_bytes = n_values * float(_MOST_VALUE_COPIES * source.dtype.itemsize)
    firsts = np.unique((n_bytes + starts * _MOST_ROW_BYTES) // chunk_bytes, return_index=True)[1]
    return [slice(*ends) for ends in itertools.pairwise([*starts[firsts].tolist(), n_rows])]
