"""scikit-learn's own tests of `KMeans`."""

from sklearn_gpu_manifold import KMeans
from tests.upstream import upstream_tests

LEFT_OUT = {
    "test_minibatch* *MiniBatchKMeans*": "tests another class",
    "test_k_means_function test_kmeans_plusplus*": "tests a function of scikit-learn's",
    "test_relocate_empty_clusters test_euclidean_distance test_inertia test_is_same_clustering "
    "test_kmeans_blas_limited_in_openmp_loop": "tests a private function",
    "test_sample_weight_init test_sample_weight_zero": "calls the private _init_centroids",
    "test_kmeans_init_auto_with_initial_centroids test_n_init_auto": "reads the private _n_init",
    "test_kmeans_tol_scaled_by_mean_feature_variance": "reads the private _tol",
    "test_kmeans_verbose": "tests printed text",
}

globals().update(upstream_tests("sklearn.cluster.tests.test_k_means", KMeans, LEFT_OUT))
