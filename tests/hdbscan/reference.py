"""HDBSCAN straight from its definition, in float64 and on the whole matrix of distances."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from sklearn_gpu_manifold.hdbscan.linkage import SpanningTree


def mutual_reachability(distances, min_samples, alpha=1.0):
    cores = np.sort(distances, axis=1)[:, min_samples - 1].copy()
    return np.maximum(distances / alpha, np.maximum.outer(cores, cores)), cores


def spanning_tree(distances, min_samples, alpha=1.0):
    """Prim's algorithm."""
    weights, cores = mutual_reachability(distances, min_samples, alpha)
    outside, nearest = np.arange(1, len(weights)), np.zeros(len(weights), int)
    edges = []
    while outside.size:
        row = outside[weights[nearest[outside], outside].argmin()]
        edges.append((weights[nearest[row], row], nearest[row], row))
        outside = outside[outside != row]
        nearest[outside[weights[row, outside] < weights[nearest[outside], outside]]] = row
    lengths, sources, targets = zip(*sorted(edges), strict=True)
    return SpanningTree(np.int32(sources), np.int32(targets), np.array(lengths), cores)


def condensed(weights, min_cluster_size):
    """Each cluster's rows with its birth and death, and each row's last cluster and level."""
    clusters, exits = {}, {}
    waiting = [(np.arange(len(weights)), np.inf)]
    while waiting:
        rows, birth = waiting.pop()
        name = frozenset(rows)
        for level in np.unique(weights[weights < birth])[::-1]:
            parts = connected_components(weights[np.ix_(rows, rows)] < level)[1]
            sizes = np.bincount(parts)
            exits |= dict.fromkeys(rows[sizes[parts] < min_cluster_size], (name, level))
            large = [rows[parts == part] for part in np.flatnonzero(sizes >= min_cluster_size)]
            if len(large) != 1:
                clusters[name] = birth, level
                waiting += [(part, level) for part in large]
                break
            rows = large[0]
    return clusters, exits


def same_partition(left, right):
    """Whether two labellings have the same noise, and the same clusters under any numbering."""
    pairs = set(zip(left, right, strict=True))
    return len(pairs) == len(set(left)) == len(set(right)) and np.array_equal(left < 0, right < 0)
