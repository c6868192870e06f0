"""Matrix Market files, as programs write them and as people edit them."""

import bz2
import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import syclone
from matrices import scattered
from syclone.sparse import CSR

BANNER = "%%MatrixMarket matrix coordinate real general\n"
PLAIN = BANNER + "2 3 2\n1 1 1.5e+02\n2 3 -0.25\n"


@pytest.fixture
def read(tmp_path):
    def read(contents, name="a.mtx"):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return CSR(tmp_path / name).to_scipy().toarray()

    return read


@pytest.mark.parametrize(
    "contents",
    [
        PLAIN.replace("e+02", "D+02").replace("0.25", "2.5d-1"),
        PLAIN.replace("\n", " \r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.rstrip() + " ",
        PLAIN.replace(" ", " \t "),
        PLAIN.replace("\n", "\n\n% a note, with 1 2 3\n  "),
        PLAIN.replace("e+02", "e+02 % a note").replace("\n1 1 ", "\n+1 01 +"),
        PLAIN.upper(),
        "\ufeff" + PLAIN,
        PLAIN.replace("general\n", "general\n% Müller\n").encode("latin-1"),
        gzip.compress(PLAIN.encode(), mtime=0),
        bz2.compress(PLAIN.encode()),
    ],
    ids=range(12),
)
@pytest.mark.parametrize("name", ["a.mtx", "a.mtx.gz"])
def test_spellings_of_one_matrix(read, contents, name):
    assert read(contents, name).tolist() == [[150, 0, 0], [0, 0, -0.25]]


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("field", ["real", "integer", "complex", "pattern"])
@pytest.mark.parametrize("is_array", [False, True])
def test_all_forms_against_scipy(tmp_path, symmetry, field, is_array):
    a = scattered(np.random.default_rng(0), 7, 7, 0.5, "complex128").toarray()
    a = {"real": a.real, "integer": np.int64(9 * a.real), "complex": a, "pattern": abs(a)}[field]
    a = {"general": a[:5], "symmetric": a + a.T, "skew-symmetric": a - a.T}.get(
        symmetry, a + a.conj().T
    )
    matrix = a if is_array and field != "pattern" else sp.coo_array(a)
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix, field=field, symmetry=symmetry)
    expected = sp.csr_array(scipy.io.mmread(tmp_path / "a.mtx", spmatrix=False))
    found = CSR(tmp_path / "a.mtx").to_scipy()
    assert found.nnz == expected.nnz > 0
    np.testing.assert_array_equal(found.toarray(), expected.toarray())


def test_the_upper_triangle_serves_too(read):
    text = BANNER.replace("general", "symmetric") + "2 2 2\n1 2 3\n2 2 4\n"
    assert read(text).tolist() == [[0, 3], [3, 4]]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "ends within its header"),
        ("hello", "line 1 is no banner"),
        (PLAIN.encode("utf-16"), "no banner.*UTF-8"),
        (PLAIN.replace("real", "quaternion"), "line 1 has 'quaternion'"),
        (PLAIN.replace("2 3 2", "2 3"), "line 2 is '2 3'"),
        (PLAIN.replace("2 3 2", "2 3 99999999999"), "line 2.*under 2"),
        (PLAIN.replace("2 3 2", "2 3 2000000000"), "after 2 of its 2000000000 entries"),
        (PLAIN.replace("2 3 2", "2 3 1"), "line 4 has an entry past the 1"),
        (PLAIN.replace("1.5", "1,5"), "line 3 is '1 1 1,5e.02'.*points for decimals"),
        (PLAIN.replace("e+02", "+100"), "line 3.*expected 3 number"),
        (PLAIN.replace("e+02", "e+999"), "line 3.*past the range"),
        (PLAIN.replace("-0.25", "1 2"), "line 4.*expected 3 number"),
        (PLAIN.replace("-0.25", "1\0"), "line 4.*expected 3 number"),
        (PLAIN.replace("real", "pattern"), "line 3.*expected 2 number"),
        (PLAIN.replace("\n1 1", "\n0 1"), "line 3.*a row from 1 to 2"),
        (PLAIN.replace("\n1 1", "\n1 1.5"), "line 3.*a column from 1 to 3"),
        (PLAIN.replace("general", "symmetric"), "line 2.*must be square"),
        (BANNER.replace("general", "symmetric") + "2 2 2\n1 2 3\n2 1 3", "both the entries 2 1"),
        (BANNER.replace("general", "skew-symmetric") + "2 2 1\n2 2 3", "row 2's diagonal"),
        (gzip.compress(PLAIN.encode())[:-9], "ended before"),
        (gzip.compress((PLAIN + "1" * (4 << 20)).encode()), "a line is past the limit"),
    ],
    ids=range(21),
)
def test_faults_are_named(read, contents, message):
    with pytest.raises(syclone.Error, match=f"as Matrix Market: .*{message}"):
        read(contents)


def test_lines_are_counted_across_blocks(read):
    lines = ["1 1 0.50000000000000000000000000000000000000000000000000000000\n"] * 18_000
    assert read(BANNER + "1 1 18000\n" + "".join(lines)).tolist() == [[9000]]
    lines[17_900] = "1 1 x\n"
    with pytest.raises(syclone.Error, match="line 17903 is '1 1 x'"):
        read(BANNER + "1 1 18000\n" + "".join(lines))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("name", ["a.mtx", "a.mtx.gz", "a.mtx.bz2"])
def test_what_is_saved_loads(tmp_path, dtype, name):
    a = CSR(scattered(np.random.default_rng(0), 9, 12, dtype=dtype))
    a.values[:5] = np.inf, -np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    for matrix in (a, CSR(np.zeros([2, 3], dtype)), CSR(np.zeros([0, 0], dtype))):
        matrix.save(tmp_path / name)
        found = CSR(tmp_path / name, dtype=dtype)
        assert found.pattern is matrix.pattern
        np.testing.assert_array_equal(found.values, matrix.values)
        assert scipy.io.mminfo(tmp_path / name)[:2] == matrix.shape
