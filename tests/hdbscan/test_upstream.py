"""scikit-learn's own tests of HDBSCAN, on this package's class."""

from sklearn_gpu_manifold import HDBSCAN
from tests.upstream import upstream_tests

LEFT_OUT = {
    "test_labelling_*": "tests private functions",
    "test_hdbscan_default_copy_warning": "tests a deprecation",
    "test_hdbscan_precomputed_copy[*False]": (
        "asserts only that fit has changed its input, which this class promises never to do. "
        "test_permission_to_overwrite_is_not_used asserts the opposite"
    ),
}
globals().update(upstream_tests("sklearn.cluster.tests.test_hdbscan", HDBSCAN, LEFT_OUT))
