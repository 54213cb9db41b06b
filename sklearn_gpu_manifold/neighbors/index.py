"""What every exact index offers: a scan that feeds a consumer, and the nearest rows through it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ..backend import Array, Device, Scalar, device_function
from ..distance.space import Conversion, Space, convert
from ..matrices import DeviceMatrix
from .heap import Neighbors, empty_heaps, sorted_neighbors

_MOST_QUEUED_PAIRS = 2**32  # of rows. For fewer, the gap after a wait would show in the time.


class Placed(Protocol):
    """Rows that an index has made ready to ask. Position p holds the row `order[p]`."""

    @property
    def order(self) -> Array: ...


Queries = TypeVar("Queries", bound=Placed)


class Index(ABC, Generic[Queries]):
    """Fitted rows, arranged for search. It works in positions and in reduced distances.

    A scan takes a *consumer*, a named tuple with three device methods. Calls for one row never
    overlap.

    - `limit(row)`: the distance from which on columns are of no use. Zero or less ends the row.
    - `wants(row, start, stop)`: False skips those columns. It is asked for whole regions, and for
      single columns before their distance is computed.
    - `offer(row, column, distance)`: called once for each wanted column under the limit.
    """

    device: Device
    conversion: Conversion
    dtype: np.dtype[Any]

    space: Space | None = None
    """That in which it measures rows, unless the distances come from outside."""

    fitted: Queries
    """The index's own rows, as queries. Their positions are its columns."""

    @property
    def order(self) -> Array:
        """The fitted row at each position."""
        return self.fitted.order

    @abstractmethod
    def place(self, data: DeviceMatrix) -> Queries:
        """Make new rows ready to ask."""

    def scan(
        self, consumer: Any, positions: Array | None = None, queries: Queries | None = None
    ) -> None:
        """Feed the consumer, for the ascending `positions` (all) of `queries` (the fitted rows)."""
        queries = queries or self.fitted
        positions = self.device.arange(queries.order.size) if positions is None else positions
        if positions.size:
            self._scan(consumer, positions, queries)
            wait_if_long(self.device, positions.size * self.order.size)

    @property
    def pending_bytes(self) -> int:
        """The part of the index that is built only when it is first asked about new rows."""
        return 0

    def nearest_once(self, k: int) -> Neighbors:
        """`nearest` for the fitted rows, where no other search need follow."""
        return self.nearest(k)

    def nearest(self, k: int, queries: Queries | None = None) -> Neighbors:
        """The `k` nearest columns of every query, in order."""
        heaps = empty_heaps(self.device, (queries or self.fitted).order.size, k, self.dtype)
        self.scan(heaps, None, queries)
        return sorted_neighbors(self.device, heaps, k)

    def to_distances(self, reduced: Array) -> Array:
        """Reduced distances in the metric's own terms."""
        return convert(self.device, self.conversion, reduced, reduce=False)

    def to_reduced(self, distances: Array) -> Array:
        """The inverse of `to_distances`, up to rounding."""
        return convert(self.device, self.conversion, distances, reduce=True)

    @abstractmethod
    def _scan(self, consumer: Any, positions: Array, queries: Queries) -> None: ...


def wait_if_long(device: Device, n_pairs: int) -> None:
    """Queue no more behind a launch of a large scan, so that Ctrl-C is heard and ends it."""
    if n_pairs > _MOST_QUEUED_PAIRS:
        device.synchronize()


class Settled(NamedTuple):
    """A consumer of lower bounds, which computes the distance and feeds a consumer of distances."""

    consumer: Any
    queries: Any
    rows: Any
    settles: int  # if not, it passes the bounds on as they are

    @device_function
    def limit(self, row: int) -> Scalar:
        return self.consumer.limit(row)

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        return self.consumer.wants(row, start, stop)

    @device_function
    def offer(self, row: int, column: int, bound: Scalar) -> None:
        distance = bound
        if self.settles:
            if not self.consumer.wants(row, column, column + 1):
                return
            distance = self.queries.reduced_distance(row, self.rows, column)
            if not distance < self.consumer.limit(row):
                return
        self.consumer.offer(row, column, distance)


@device_function
def offer_distance(
    consumer: Any, row: int, column: int, distance: Scalar, farthest: Scalar
) -> None:
    """Offer a computed distance if it is of use. Infinity and NaN are offered as `farthest`."""
    finite = distance if distance < farthest else farthest
    if finite < consumer.limit(row) and consumer.wants(row, column, column + 1):
        consumer.offer(row, column, finite)
