"""Distances between labels that are not vectors: ranks, counts, strings and nested classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

_WIDEST_COUNTS = 2**24  # every count between the least and the greatest takes memory
_CELLS_AT_ONCE = 2**20  # of the edit tables of many pairs


def ordinal_ranks(values: NDArray[Any]) -> NDArray[Any]:
    """Places on a line, from 0 to 2."""
    return (values - values.min()) / (np.ptp(values) / 2 or 1)


def count_ranks(counts: NDArray[Any]) -> NDArray[Any]:
    """Ranks in which the step from k to k + 1 is as long as k is surprising for a Poisson law."""
    least = counts.min()
    if least < 0 or (counts % 1).any() or counts.max() - least > _WIDEST_COUNTS:
        raise ValueError(
            "target_metric='count' takes whole numbers from 0 up, which differ by at most "
            f"{_WIDEST_COUNTS:,}. Use 'ordinal' for others."
        )
    mean, steps = counts.mean(dtype=float) or 1, np.arange(least, counts.max(), dtype=float)
    surprises = mean + scipy.special.gammaln(steps + 1) - steps * np.log(mean)
    return ordinal_ranks(np.append(0, np.cumsum(surprises))[(counts - least).astype(np.intp)])


def string_distances(words: list[str], left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """The edit distance of each pair of `words`, over a third of the longest word, up to 1."""
    lengths = np.array([len(word) for word in words])
    longest = max(int(lengths.max()), 1)
    letters = np.array(words, f"U{longest}").view(np.int32).reshape(len(words), longest)
    step, edits = max(_CELLS_AT_ONCE // longest, 1), np.empty(len(left))
    for start in range(0, len(left), step):
        a, b = left[start : start + step], right[start : start + step]
        edits[start : start + step] = _edits(letters[a], lengths[a], letters[b], lengths[b])
    return np.minimum(3 * edits / longest, 1)


def _edits(
    left: NDArray[Any], left_lengths: NDArray[Any], right: NDArray[Any], right_lengths: NDArray[Any]
) -> NDArray[Any]:
    """Levenshtein's table, a row at a time, for all pairs at once."""
    places = np.arange(right.shape[1] + 1, dtype=np.int32)
    costs, found = np.tile(places, (len(left), 1)), right_lengths.copy()
    for done in range(1, left_lengths.max() + 1):
        replaced = costs[:, :-1] + (left[:, done - 1, None] != right)
        costs[:, 1:], costs[:, 0] = np.minimum(costs[:, 1:] + 1, replaced), done
        costs = np.minimum.accumulate(costs - places, axis=1) + places  # insertions
        is_whole = left_lengths == done
        found[is_whole] = costs[is_whole, right_lengths[is_whole]]
    return found


def hierarchy_distances(
    labels: list[Any],
    left: NDArray[Any],
    right: NDArray[Any],
    levels: Sequence[Mapping[Any, Any]],
) -> NDArray[Any]:
    """For each pair of `labels`, the share of `levels` before the first that joins them."""
    distances = np.ones(len(left))
    for depth, level in reversed(list(enumerate(levels))):
        if missing := [label for label in labels if label not in level]:
            raise ValueError(f"Level {depth} of cat_hierarchy lacks the label {missing[0]!r}.")
        numbers: dict[Any, int] = {}
        classes = np.array([numbers.setdefault(level[x], len(numbers)) for x in labels])
        distances[classes[left] == classes[right]] = depth / len(levels)
    return distances
