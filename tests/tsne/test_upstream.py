"""scikit-learn's own tests of t-SNE, on this package's class."""

import pytest

from sklearn_gpu_manifold import TSNE
from tests.upstream import upstream_tests

LEFT_OUT = {
    "test_trustworthiness*": "tests another function",
    "test_gradient* test_binary* test_answer_gradient* test_skip_num_points_gradient "
    "test_barnes_hut_angle": "tests private names; test_descent.py covers the same ground",
    "test_verbose test_n_iter_without_progress test_accessible_kl_divergence "
    "test_min_grad_norm": "tests printed text; test_estimator.py checks the same through the log",
    "test_tsne_with_different_distance_metrics": "tests bit-equality with scikit-learn's own "
    "float32 distances; test_estimator.py compares metrics with their precomputed distances",
}
globals().update(upstream_tests("sklearn.manifold.tests.test_t_sne", TSNE, LEFT_OUT))
pytestmark = pytest.mark.usefixtures("quick_launches")
