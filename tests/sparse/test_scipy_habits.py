"""What SciPy's sparse arrays can do, and what its solvers expect of one."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg

from matrices import assert_near, numbers, scattered, scattered_tensor
from syclone.sparse import COO, CSR

MASK = np.arange(9) % 3 == 0
KEYS = [
    np.s_[2, 3],
    np.s_[-1, -7],
    np.s_[4],
    np.s_[:, 2],
    np.s_[2:7],
    np.s_[::-2, 1:6:3],
    np.s_[5:2],
    np.s_[..., ::-1],
    np.s_[[3, 0, 3]],
    np.s_[:, [6, 1, 1, -2]],
    np.s_[MASK, 1:],
    np.s_[[1, 8, 1], [0, 6, 0]],
    np.s_[[], :],
    np.ix_([4, 1], [5, 0, 5]),
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_a_matrix(key):
    given = scattered(np.random.default_rng(0), 9, 7, 0.5)
    found = CSR(given)[key]
    assert isinstance(found, CSR | COO) == sp.issparse(given[key])
    found = found.toarray() if isinstance(found, CSR | COO) else found
    np.testing.assert_array_equal(found, given.toarray()[key], strict=True)


@pytest.mark.parametrize(
    "key", [np.s_[1], np.s_[:, 2, ::2], np.s_[..., [3, 0]], np.s_[1, 2, 3]], ids=str
)
def test_indexing_a_tensor(key):
    t = COO(*scattered_tensor(np.random.default_rng(0), (3, 4, 5), 0.6), (3, 4, 5))
    found = t[key]
    np.testing.assert_array_equal(found.toarray() if found.ndim else found, t.toarray()[key])


@pytest.mark.parametrize(
    "key", [9, (0, -8), (0, 0, 0), 0.5, [0, 9], MASK[1:], ([0, 1], [0, 1, 2])], ids=str
)
def test_bad_indices(key):
    with pytest.raises(IndexError):
        CSR(sp.eye_array(9, 7))[key]


def test_conjugates_and_types():
    rng = np.random.default_rng(0)
    given, x = scattered(rng, 6, 8, dtype="complex128"), numbers(rng, (6, 2), "complex128")
    a = CSR(given)
    assert_near(a.conj(), given.conj())
    assert_near(a.astype("complex64"), given.astype("complex64"))
    assert_near(a.rmatvec(x[:, 0]), given.conj().T @ x[:, 0])
    assert_near(a.rmatmat(x), given.conj().T @ x)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_scipys_solvers_take_a_matrix(device, dtype):
    rng = np.random.default_rng(0)
    given, b = scattered(rng, 60, 20, 0.5, dtype), numbers(rng, 60, dtype)
    a, dense = CSR(given, device=device), given.toarray()
    x = linalg.lsqr(a, b, atol=1e-9, btol=1e-9)[0]
    np.testing.assert_allclose(x, np.linalg.lstsq(dense, b)[0], 0, 1e-5)
    found = linalg.svds(a, 3, return_singular_vectors=False, rng=0)
    np.testing.assert_allclose(np.sort(found)[::-1], np.linalg.svdvals(dense)[:3], 1e-5)


def test_pickles():
    rng = np.random.default_rng(0)
    for x in (CSR(scattered(rng, 4, 5)), COO(*scattered_tensor(rng, (2, 3, 4)), (2, 3, 4))):
        copy = pickle.loads(pickle.dumps(x))
        assert copy.pattern is x.pattern
        assert_near(copy.toarray(), x.toarray())
