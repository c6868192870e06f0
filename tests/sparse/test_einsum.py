"""`einsum` of sparse and dense operands, against NumPy's of dense ones."""

import numpy as np
import pytest
import scipy.sparse as sp

import syclone
from gradients import check_finite_differences
from matrices import assert_near, numbers, scattered, scattered_tensor
from syclone import ops
from syclone.sparse import COO, CSR

SIZES = dict(zip("ijklrs", (7, 5, 6, 3, 19, 4), strict=True))

#: An operand in capitals is sparse.
EQUATIONS = [
    "IJK,jr,kr->ir",
    "IJK,ir,kr->jr",
    "IJKL,ir,jr,lr->kr",
    "IJK,kr->ijr",
    "IJK,jr,ks->irs",
    "IJK,k->ij",
    "IJK,i,j,k->",
    "IJK,ir,jr,kr->ijk",
    "IJ,ir,jr->ij",
    "IJ,ir,jr,js->is",
    "IJ,ir,rs,js->ij",
    "IJ,JK->ik",
    "IJ,JK,kr->ir",
    "IJK,IJL->ikl",
    "IJK,IJK->",
    "IJ,KL->ijkl",
    "IJK->kij",
    "IJK->j",
    "IIJ->ij",
    "II->",
    "I,ij->ij",
    "ri,IJ->rj",
    "ir,jr->ij",
]


def draw_operands(rng, equation, sizes, dtype="float64", density=0.3, **options):
    return [
        COO(*scattered_tensor(rng, shape, density, dtype), shape, **options)
        if term.isupper()
        else numbers(rng, shape, dtype)
        for term in equation.split("->")[0].split(",")
        for shape in [[sizes[label] for label in term.lower()]]
    ]


def as_dense(x):
    if not isinstance(x, COO | CSR):
        return x
    dense = np.zeros(x.shape, x.dtype)
    dense[x.pattern.coords] = x.values
    return dense


def check(equation, operands, **options):
    found = syclone.einsum(equation.lower(), *operands, **options)
    arrays = list(map(as_dense, operands))
    wanted = np.einsum(equation.lower(), *(x.astype("D") for x in arrays))
    terms = np.einsum(equation.lower(), *map(abs, arrays))
    assert (found.shape, found.dtype) == (wanted.shape, arrays[0].dtype)
    assert (abs(as_dense(found) - wanted) <= 16 * np.finfo(found.dtype).eps * terms).all()
    return found


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("equation", EQUATIONS)
def test_usual_contractions(device, kernels, equation, dtype):
    rng = np.random.default_rng(0)
    check(equation, draw_operands(rng, equation, SIZES, dtype), device=device)


@pytest.mark.parametrize("seed", range(300))
def test_random_equations(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(
        zip("ijklr", rng.choice([0, 1, 2, 3, 5, 9], 5, p=[0.02, *[0.196] * 5]), strict=True)
    )
    terms = [
        "".join(rng.choice(list(sizes), rng.integers(1, 4))) for _ in range(rng.integers(1, 5))
    ]
    letters = rng.permutation(sorted(set("".join(terms))))
    given = ",".join(term.upper() if rng.random() < 0.5 else term for term in terms)
    equation = f"{given}->{''.join(letters[: rng.integers(4)])}"
    dtype = rng.choice(["float32", "float64", "complex128"])
    check(equation, draw_operands(rng, equation, sizes, str(dtype), rng.choice([0, 0.2, 0.7])))


@pytest.mark.parametrize("width", [1, 3, 16, 24, 70])
@pytest.mark.parametrize("equation", ["IJK,jr,kr->ir", "IJK,ir,jr,kr->ijk", "IJK,kr->ijr"])
def test_long_slices_of_any_width(device, equation, width):
    rng = np.random.default_rng(width)
    sizes = {"i": 3, "j": 150, "k": 130, "r": width}
    check(equation, draw_operands(rng, equation, sizes, "float32", device=device))


@pytest.mark.parametrize("equation", EQUATIONS[:-1])
def test_first_and_second_derivatives(device, equation):
    operands = draw_operands(np.random.default_rng(1), equation, SIZES)
    given = {f"x{place}": x for place, x in enumerate(operands)}
    graph = syclone.trace(lambda **x: ops.einsum(equation.lower(), *x.values()), **given)
    feeds = {name: getattr(x, "values", x) for name, x in given.items()}
    first, seeded, wanted = check_finite_differences(graph, feeds, ["y"], list(feeds))
    names = [f"{name}_grad" for name in feeds]
    for found, each in zip(syclone.Session(first, device).run(names, seeded), wanted, strict=True):
        assert_near(found, each)
    check_finite_differences(first, seeded, names[:1], ["y_grad", *list(feeds)[1:]])


@pytest.mark.parametrize(
    ("equation", "kind", "entries"),
    [
        ("ij,ir,jr->ij", CSR, 1),
        ("ij,ir,jr,js->is", np.ndarray, None),
        ("ij,ir,rs,js->ji", CSR, 1),
        ("ij,jk->ik", CSR, 1),
        ("ijk,jr,kr->ir", np.ndarray, None),
        ("ijk,kr->ijr", COO, 2),
        ("ijk,ir,jr,kr->", np.ndarray, None),
    ],
)
def test_nothing_is_dense_that_need_not_be(equation, kind, entries):
    size = 200_000  # A dense square would take 320 GB.
    places = np.arange(size)
    operands = [
        np.ones([2 if label in "rs" else size for label in term])
        if set(term) & set("rs")
        else COO([places] * 3, np.ones(size), [size] * 3)
        if len(term) == 3
        else sp.eye_array(size, format="csr")
        for term in equation.split("->")[0].split(",")
    ]
    found = syclone.einsum(equation, *operands)
    assert isinstance(found, kind)
    assert not entries or found.nnz == entries * size
    terms = size * 2 ** len(set(equation) & set("rs"))
    assert getattr(found, "values", found).sum() == terms


def test_a_traced_product_with_a_sparse_mask_is_sampled():
    rng = np.random.default_rng(0)
    a = sp.random_array((100_000, 90_000), density=1e-6, rng=rng, format="csr")
    feeds = {"a": CSR(a), "u": numbers(rng, (100_000, 3)), "v": numbers(rng, (3, 90_000))}
    (found,) = syclone.Session(syclone.trace(lambda a, u, v: a * (u @ v), **feeds)).run(None, feeds)
    rows, columns = feeds["a"].pattern.coords
    assert_near(found, feeds["a"].values * (feeds["u"][rows] * feeds["v"].T[columns]).sum(1))


def test_a_contraction_is_saved_in_standard_operators():
    operands = draw_operands(np.random.default_rng(0), EQUATIONS[0], SIZES)
    t, b, c = operands
    graph = syclone.trace(lambda b, c: ops.einsum("ijk,jr,kr->ir", t, b, c), b=b, c=c)
    (found,) = syclone.Session(bytes(graph)).run(None, {"b": b, "c": c})
    assert_near(found, np.einsum("ijk,jr,kr->ir", as_dense(t), b, c))


def test_coordinates_in_any_order_with_duplicates():
    rng = np.random.default_rng(0)
    shape = (4, 1, 2**30, 3)
    places = np.stack([rng.integers(min(size, 5), size=200) * (size // 5 or 1) for size in shape])
    values = numbers(rng, 200)
    wanted = sp.coo_array((values, tuple(places)), shape)
    wanted.sum_duplicates()
    found = COO(places, values, shape)
    order = np.lexsort(wanted.coords[::-1])
    np.testing.assert_array_equal(found.coords, np.stack(wanted.coords)[:, order])
    assert_near(found.values, wanted.data[order])


def test_methods_of_a_tensor(device):
    rng = np.random.default_rng(0)
    t = COO(*scattered_tensor(rng, (4, 5, 6)), (4, 5, 6), device=device)
    dense = as_dense(t)
    assert_near(t.to_dense(), dense)
    assert_near(t.to_scipy().toarray(), dense)
    assert_near((2 * t).transpose([1, 2, 0]).to_dense(), 2 * dense.transpose(1, 2, 0))
    assert_near(t.sum(1).to_dense(), dense.sum(1))
    assert_near(t.sum((0, 2)), dense.sum((0, 2)))
    a = scattered(rng, 5, 4)
    assert_near(CSR(a).tocoo().tocsr(), a)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda t: COO([[0], [5]], [1.0], (2, 2)), "5"),
        (lambda t: COO([[0], [1]], [1.0], (2, 2, 2)), "axes|axis"),
        (lambda t: COO([[0], [0.5]], [1.0], (2, 2)), "expected integers"),
        (lambda t: COO([[0], [1]], [1.0, 2.0], (2, 2)), r"expected \[1\]"),
        (lambda t: syclone.einsum("ij->i", t), "does not fit"),
        (lambda t: syclone.einsum("ijk,k->ij", t, np.ones(3)), "has the sizes"),
        (lambda t: syclone.einsum("ijk,k->ij", t, np.ones(2, "f")), "float32: expected float64"),
        (lambda t: t.tocsr(), "matrix"),
    ],
)
def test_bad_operands(make, message):
    with pytest.raises(syclone.Error, match=message):
        make(COO([[0], [1], [0]], [1.0], (2, 2, 2)))
