"""Segmented reductions and the plain and event-driven products, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_gpu_manifold.graph import event_matvec, product, segment_max, segment_min, segment_sum
from sklearn_gpu_manifold.matrices import upload_csr

rng = np.random.default_rng(0)


def test_segments(device, ragged):
    host = ragged(200, 500, 333)
    host.data -= 0.5
    matrix = upload_csr(device, host)
    rows = np.split(host.data, host.indptr[1:-1])
    totals = device.download(segment_sum(device, matrix.indptr, matrix.data))
    assert_allclose(totals, [row.sum() for row in rows], atol=1e-5)
    for ours, reduce, initial in [(segment_min, np.min, np.inf), (segment_max, np.max, 0.25)]:
        found = device.download(ours(device, matrix.indptr, matrix.data, initial))
        assert_array_equal(found, [reduce(row, initial=initial) for row in rows])


@pytest.mark.parametrize("columns", [(), (1,), (4,), (9,)])
def test_product(device, ragged, columns):
    host, operand = ragged(200, 500, 333), rng.random((500, *columns), np.float32)
    result = product(device, upload_csr(device, host), device.upload(operand))
    assert_allclose(device.download(result), host.astype(float) @ operand, rtol=1e-5)
    with pytest.raises(ValueError, match="499 rows"):
        product(device, upload_csr(device, host), device.upload(operand[1:]))


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("weight", [None, 3])
@pytest.mark.parametrize(
    ("dtype", "index"), [("f4", np.int32), ("f8", np.int64), ("i4", np.int64), ("i8", np.int32)]
)
def test_event_matvec(device_name, ragged, transpose, weight, dtype, index):
    A = (ragged(200, 500, 333) * 100).astype(dtype)
    A.indices, A.indptr = A.indices.astype(index), A.indptr.astype(index)
    plain = A.copy()
    plain.data = plain.data.astype(float) if weight is None else np.full(A.nnz, weight)
    plain = plain.T if transpose else plain
    events = rng.normal(size=plain.shape[1]) * (rng.random(plain.shape[1]) < 0.3)
    for given in (events, events != 0):
        result = event_matvec(A, given, weight=weight, transpose=transpose, device=device_name)
        assert result.dtype == (dtype if dtype[0] == "f" else np.int64)
        assert_allclose(result, plain @ (events != 0), rtol=1e-5 if dtype == "f4" else 1e-13)


def test_event_products_are_adjoint(device_name, either_route, ragged):
    A = ragged(200, 500, 333, np.float64)
    rows, columns = rng.random(200) < 0.5, rng.random(500) < 0.5
    forward = event_matvec(A, columns, device=device_name)
    backward = event_matvec(A.tocsc(), rows, transpose=True, device=device_name)
    assert forward[rows].sum() == pytest.approx(backward[columns].sum(), rel=1e-13)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 4)])
@pytest.mark.parametrize("weight", [None, np.inf])
def test_empty_matrices(device_name, shape, weight):
    A, options = sparse.csr_array(shape, dtype="f4"), {"weight": weight, "device": device_name}
    assert_array_equal(event_matvec(A, np.ones(shape[1]), **options), np.zeros(shape[0]))
    backward = event_matvec(A, np.ones(shape[0]), transpose=True, **options)
    assert_array_equal(backward, np.zeros(shape[1]))


def test_inactive_weights_play_no_part(device_name):
    A = sparse.csr_array(np.float32([[1, np.inf], [np.nan, 2]]))
    assert event_matvec(A, [1, 0], device=device_name)[0] == 1
    assert_array_equal(event_matvec(A, [1, 0], transpose=True, device=device_name), [1, np.inf])


@pytest.mark.parametrize("transpose", [False, True])
def test_bad_arguments_are_refused(transpose):
    A = sparse.csr_array(np.eye(3))
    for matrix, events, weight, error, message in [
        (np.eye(3), [1, 0, 1], None, TypeError, "sparse"),
        (A.astype(complex), [1, 0, 1], None, TypeError, "complex"),
        (A, [1, 0], None, ValueError, r"shape \(3,\)"),
        (A, ["a", "b", "c"], None, TypeError, "events"),
        (A, [1, 0, 1], [1, 2, 3], TypeError, "weight"),
    ]:
        with pytest.raises(error, match=message):
            event_matvec(matrix, events, weight=weight, transpose=transpose)
    A.indices[0] = 7
    with pytest.raises(ValueError, match="column index"):
        event_matvec(A, [1, 0, 1], transpose=transpose)
    A.indptr[1] = 9
    with pytest.raises(ValueError, match="indptr"):
        event_matvec(A, [1, 0, 1], transpose=transpose)
