"""t-SNE's sums in float64, by brute force."""

import numpy as np
from scipy.spatial.distance import cdist


def kernel_of(n_components, dof=None):
    """The scale and the exponent of the similarity."""
    student = max(n_components - 1, 1)
    return (student, (student + 1) / 2) if dof is None else (dof, dof)


def repulsion(sources, dof=None, targets=None):
    """Each target's force and sum of similarities. Without targets: among the sources."""
    scale, exponent = kernel_of(sources.shape[1], dof)
    here = np.float64(sources if targets is None else targets)
    falloff = 1 / (1 + cdist(here, sources, "sqeuclidean") / scale)
    if targets is None:
        np.fill_diagonal(falloff, 0)
    similarity = falloff**exponent
    push = similarity * falloff
    return push.sum(axis=1)[:, None] * here - push @ sources, similarity.sum(axis=1)


def divergence(affinities, points, dof=None):
    """The Kullback-Leibler divergence from dense affinities."""
    scale, exponent = kernel_of(points.shape[1], dof)
    similarity = (1 + cdist(points, points, "sqeuclidean") / scale) ** -exponent
    np.fill_diagonal(similarity, 0)
    p, q = affinities[affinities > 0], similarity[affinities > 0] / similarity.sum()
    return (p * np.log(p / q)).sum()


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
