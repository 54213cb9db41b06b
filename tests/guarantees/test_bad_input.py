"""What would send a kernel out of bounds is refused first, with a message that names it."""

import functools

import numpy as np
import pytest
from scipy import sparse

from sklearn_gpu_manifold.matrices import upload_matrix
from sklearn_gpu_manifold.neighbors import NeighborSearch
from sklearn_gpu_manifold.umap import embed_graph

from .answers import blobs, build, dense

X = blobs()
FAR = 10**9


def with_element(form, part, index, value):
    matrix = sparse.csr_array(X).asformat(form)
    getattr(matrix, part)[index] = value
    return matrix


def shortened(form, part):
    matrix = sparse.csr_array(X).asformat(form)
    setattr(matrix, part, getattr(matrix, part)[:-1])
    return matrix


def malformed_matrices():
    for form in ("csr", "csc", "bsr"):
        for index, value in [(5, -1), (5, 120), (-1, FAR)]:
            yield with_element(form, "indices", index, value)
        for index, value in [(0, -1), (0, 1), (1, FAR), (2, 0), (-1, FAR)]:
            yield with_element(form, "indptr", index, value)
        yield from (shortened(form, part) for part in ("indptr", "indices", "data"))
    for part in ("row", "col"):
        yield from (with_element("coo", part, 5, value) for value in (-1, 120, FAR))
    yield shortened("coo", "data")
    yield with_element("lil", "rows", 0, [*range(11), FAR])
    yield with_element("lil", "data", 0, [1.0] * 1000)


def test_malformed_sparse_matrices(name):
    model = build(name, "cpu", quick=True).fit(X)
    for matrix in malformed_matrices():
        for method in (model.fit, model.transform):
            with pytest.raises(ValueError, match="malformed"):
                method(matrix)


def test_malformed_sparse_matrices_in_other_arguments():
    graph = sparse.csr_array(np.ones((120, 120)))
    for matrix in malformed_matrices():
        with pytest.raises(ValueError, match="malformed"):
            embed_graph(matrix)
        with pytest.raises(ValueError, match="malformed"):
            embed_graph(graph, X=matrix)
        with pytest.raises(ValueError, match="malformed"):
            build("KMeans", "cpu", n_clusters=120, init=matrix).fit(X)


@pytest.mark.parametrize(
    ("name", "shape"), [("KMeans", (8, 12)), ("UMAP", (120, 2)), ("TSNE", (120, 2))]
)
def test_a_bad_init(name, shape):
    rows, columns = shape
    shapes = [(rows - 1, columns), (rows + 1, columns), (rows, columns - 1), (rows, columns + 1)]
    for wrong in [*shapes, (rows * columns,), (rows, columns, 1), (0, columns)]:
        with pytest.raises(ValueError, match=r"shape|2D|dim"):
            build(name, "cpu", init=np.ones(wrong)).fit(X)
    for value in (np.nan, np.inf):
        with pytest.raises(ValueError, match="init"):
            build(name, "cpu", init=np.full(shape, value)).fit(X)


def test_a_start_that_spans_all_of_float64(device_name):
    start = np.random.default_rng(0).uniform(-1, 1, (120, 2)) * 1.7e308
    assert np.isfinite(build("UMAP", device_name, quick=True, init=start).fit_transform(X)).all()


def test_bad_precomputed_neighbours():
    distances, indices = build("KNeighborsTransformer", "cpu").fit(X).kneighbors(X, 15)
    is_last = np.arange(15) == 14
    for lists in [
        *((np.where(is_last, index, indices), distances) for index in (-2, 120, 2**32)),
        *((indices, np.where(is_last, value, distances)) for value in (-1, np.nan)),
        (np.where(is_last, indices[:, [1]], indices), distances),
        (indices[:-1], distances[:-1]),
        (indices[:, :-1], distances[:, :-1]),
        (indices, distances[:, :-1]),
        (indices.ravel(), distances.ravel()),
        (distances, indices),
        (indices, None),
        (indices,),
    ]:
        with pytest.raises(ValueError, match="precomputed_knn"):
            build("UMAP", "cpu", precomputed_knn=lists).fit(X)


def test_bad_weights_and_targets():
    model = build("KMeans", "cpu").fit(X)
    is_last = np.arange(120) == 119
    spoiled = (np.where(is_last, value, 1) for value in (-1, np.nan, np.inf))
    for weights in (np.ones(119), np.ones(121), np.ones((120, 2)), np.zeros(120), *spoiled):
        for method in (model.fit, model.score):
            with pytest.raises(ValueError, match=r"[Ss]ample.weight"):
                method(X, sample_weight=weights)
    for metric in ("categorical", "l2"):
        for y in (np.ones(119), np.ones(121)):
            with pytest.raises(ValueError, match=r"\by\b"):
                build("UMAP", "cpu", target_metric=metric).fit(X, y)


@pytest.mark.parametrize("n_features", [3, 12])
def test_no_index_takes_nan(device, n_features):
    rows = blobs(120, n_features)
    search = NeighborSearch(device, upload_matrix(device, rows.copy()))
    rows[::2] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        search.of_new(upload_matrix(device, rows), 5)
    with pytest.raises(ValueError, match="NaN"):
        NeighborSearch(device, upload_matrix(device, rows))


def replacements(array):
    yield from (array[:-1], array[:0], np.concatenate([array, array]), array[None], array[..., 0])
    yield from (array[::-1], array.astype(np.float16), array.astype(np.int8), array.tolist())
    if array.ndim == 2:
        yield from (array[:, :1], np.hstack([array, array]), np.asfortranarray(array))
    for value in (-FAR, FAR) if array.dtype.kind == "i" else (np.nan, np.inf, 3e38):
        yield np.full_like(array, value)
        yield np.concatenate([array[:-1], np.full_like(array[:1], value)])


def use_every_method(model):
    """Any of them may refuse, but only as Python does: none may crash or leave its arrays."""
    for method in ("transform", "predict", "score", "kneighbors", "inverse_transform"):
        try:
            rows = X[:9, :2] if method == "inverse_transform" else X[:40] + 1
            result = getattr(model, method, np.asarray)(rows)
        except ValueError:
            continue
        assert method in ("score", "kneighbors") or len(dense(result)) == len(rows)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fitted_arrays_that_were_replaced(name):
    model = build(name, "cpu", quick=True).fit(X)
    for attribute, array in list(vars(model).items()):
        if attribute[0] != "_" and attribute[-1] == "_" and isinstance(array, np.ndarray):
            for replacement in replacements(array):
                setattr(model, attribute, replacement)
                use_every_method(model)
            setattr(model, attribute, array)


def test_parameters_that_were_changed_after_the_fit(name):
    quick = functools.partial(build, name, "cpu", quick=True)
    changes = {"n_components": 3, "n_clusters": 200, "n_neighbors": 200, "perplexity": 200}
    changes |= {"min_samples": 200, "min_cluster_size": 200, "unique": True, "metric": "cosine"}
    for parameter in changes.keys() & quick().get_params().keys():
        use_every_method(quick().fit(X).set_params(**{parameter: changes[parameter]}))
