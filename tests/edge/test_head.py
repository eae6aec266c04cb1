import hashlib
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from pelm import InputError
from pelm.head import blas, packed
from pelm.head.hidden import HiddenLayers, column_scale, random_weights, to_rows
from pelm.head.readout import solve_beta, solve_readout
from pelm.head.recipe import Recipe, make_recipe
from pelm.head.score import EmbeddingSolution
from pelm.head.solver import Solver
from pelm.head.sums import Sums
from pelm.store.files import checkpoint
from tests.edge.stores import reference_rows
from tests.helpers import clusters


def to_dense(m, width):
    """Unpack the whole (width, width) matrix."""
    dense = np.empty((width, width), m.dtype)
    for j, column in enumerate(packed.columns(m, width)):
        dense[: j + 1, j] = dense[j, : j + 1] = column
    return dense


def stored_rows(recipe, count, classes=3, seed=0):
    x, _ = clusters(count, classes, recipe.dim, seed, noise=1.0)
    return HiddenLayers(recipe)(to_rows(recipe, x)), np.arange(count) % classes


def summed(h, y):
    sums = Sums(h.shape[1])
    sums.add(h, y)
    return sums


@given(st.integers(1, 12), st.integers(0, 5))
def test_packed_matrices_behave_as_dense_ones(width, count):
    rng = np.random.default_rng(width)
    h, factors = rng.normal(size=(count, width)), rng.normal(size=width)
    m = np.zeros(packed.size(width))
    blas.rank_update(m, h, 1)
    np.testing.assert_allclose(m[packed.diagonal_index(width)], (h * h).sum(axis=0), atol=1e-12)
    kept = width // 2 + 1
    np.testing.assert_allclose(to_dense(packed.take(m, width, kept), kept), (h.T @ h)[:kept, :kept], atol=1e-12)
    packed.scale(m, factors)
    np.testing.assert_allclose(to_dense(m, width), (h * factors).T @ (h * factors), atol=1e-12)


@pytest.mark.parametrize(("dim", "count"), [(1, 5), (24, 7), (300, 200), (1408, 130)])
def test_int8_hidden_rows_equal_integer_arithmetic(dim, count):
    recipe, (x, _) = make_recipe(dim, hidden=40, seed=7), clusters(count, dim=dim)
    np.testing.assert_array_equal(HiddenLayers(recipe)(to_rows(recipe, x)), reference_rows(x, 40, seed=7))


@pytest.mark.parametrize("weights", ["sign", "uniform"])
def test_a_narrow_layer_is_a_prefix_of_a_wide_one(weights):
    narrow, wide = (random_weights(3, 0, make_recipe(9, hidden=n, weights=weights).layers[0], 9) for n in (5, 50))
    for a, b in zip(narrow, wide, strict=True):
        np.testing.assert_array_equal(a, b[:5])


def test_uniform_weights_never_change():
    weights, biases = random_weights(1, 2, make_recipe(3, hidden=4, weights="uniform").layers[0], 3)
    stream = hashlib.shake_256(b"pelm uniform" + bytes([1, *[0] * 7, 2, 0, 0, 0, 3, 0, 0, 0])).digest(8)
    fractions = [(int.from_bytes(stream[i : i + 2], "little") + 0.5) / 65536 for i in range(0, 8, 2)]
    assert [biases[3], *weights[3]] == [fractions[0], *(2 * f - 1 for f in fractions[1:])]


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("depth", [1, 3])
def test_int8_layers_follow_float_ones_and_keep_their_length(activation, depth):
    rows = []
    for dtype in ("int8", "float32"):
        recipe = make_recipe(200, hidden=300, depth=depth, activation=activation, dtype=dtype)
        rows.append((stored_rows(recipe, 20)[0] * column_scale(recipe))[:, 200:])
    assert np.linalg.norm(rows[0] - rows[1]) < 0.08 * np.linalg.norm(rows[1])
    assert np.linalg.norm(rows[1], axis=1).mean() == pytest.approx(0.7, abs=0.12)


def test_sums_are_exact_past_int32_and_through_a_checkpoint(tmp_path):
    rng = np.random.default_rng(0)
    h, y = rng.choice([-127, 127, 126], (140_000, 9)), rng.integers(3, size=140_000)
    assert (h.T @ h).max() > 2**31
    name, sha256 = checkpoint.write(tmp_path, summed(h.astype(np.float32), y), make_recipe(9, hidden=0), len(h))
    sums = checkpoint.to_sums(checkpoint.read(tmp_path / name, sha256, 9), 9)
    np.testing.assert_array_equal(to_dense(sums.m, 9).astype(np.int64), h.T @ h)
    np.testing.assert_array_equal(sums.classes.stack([0, 1, 2])[0], np.eye(3, dtype=np.int64)[y].T @ h)


def test_float_sums_stay_definite_after_a_million_similar_frames():
    rng, sums = np.random.default_rng(0), Sums(12)
    frame = rng.random(12)
    for _ in range(10):
        sums.add((frame + 1e-4 * rng.normal(size=(100_000, 12))).astype(np.float32), np.zeros(100_000, int))
    m = to_dense(sums.m, 12)
    assert np.linalg.eigvalsh(m)[0] > -1e-5 * m.trace() / 12


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("c", [None, 10.0])
@pytest.mark.parametrize("count", [20, 300])
def test_ridge_matches_scikit_learn(dtype, c, count):
    recipe = make_recipe(24, hidden=40, readout="ridge", dtype=dtype, c=c)
    (stored, y), (other, _) = stored_rows(recipe, count), stored_rows(recipe, 30, seed=1)
    h = stored * column_scale(recipe)
    alpha = 1 / c if c else 0.003 * (h * h).sum() / 64
    expected = Ridge(alpha, fit_intercept=False).fit(h, np.eye(3)[y]).predict(other * column_scale(recipe))
    for solver in (Solver.from_sums(recipe, summed(stored, y)), Solver.from_rows(recipe, stored, y)):
        np.testing.assert_allclose(solve_readout(solver, [0, 1, 2])(other), expected, atol=1e-4)


def test_the_cosine_readout_is_its_closed_form():
    recipe = make_recipe(24, hidden=40)
    stored, y = stored_rows(recipe, 101, classes=4)
    h, solver = stored * column_scale(recipe), Solver.from_sums(recipe, summed(stored, y))
    assert solver.strength == pytest.approx(0.03 * (h * h).sum() / 64, rel=0.2)
    means = np.array([h[y == c].mean(axis=0) for c in range(4)])
    # Class 3 is left out, as a forgotten one is: its scatter still counts, but its mean does not.
    centre = means[:3].mean(axis=0)
    b = np.linalg.solve((h - means[y]).T @ (h - means[y]) + solver.strength * np.eye(64), (means[:3] - centre).T)
    b *= np.sqrt((y < 3).sum() / np.diag((means[:3] - centre) @ b))
    np.testing.assert_allclose(solve_beta(solver, [0, 1, 2]), b.T, atol=1e-9)
    np.testing.assert_allclose(solve_readout(solver, [0, 1, 2])(stored), (h - centre) @ b, atol=0.1)


@pytest.mark.parametrize("options", [{}, {"readout": "ridge", "c": 5.0}])
def test_updated_and_dual_solves_equal_a_fresh_one(options):
    recipe = make_recipe(24, hidden=40, **options)
    h, y = stored_rows(recipe, 330)
    y[-4:] = 3
    updated = Solver.from_sums(recipe, summed(h[:300], y[:300]))
    assert all(updated.extend(h[i : i + 10], y[i : i + 10]) for i in (300, 310, 320))
    fresh = solve_beta(Solver.from_sums(recipe, summed(h, y)), [0, 1, 2, 3])
    for solver in (updated, Solver.from_rows(recipe, h, y)):
        np.testing.assert_allclose(solve_beta(solver, [0, 1, 2, 3]), fresh, atol=1e-7)


def test_an_update_is_declined_when_the_ridge_would_change():
    recipe = make_recipe(24, hidden=8)
    h, y = stored_rows(recipe, 100)
    solver = Solver.from_sums(recipe, summed(h[:30], y[:30]))
    assert not solver.extend(h[30:], y[30:])
    assert sum(solver.classes.n.values()) == 30


def test_the_thesis_s_tiny_ridge_still_solves_with_fewer_samples_than_units():
    recipe = make_recipe(
        24, hidden=300, raw=True, weights="uniform", direct_link=False, activation="sigmoid", readout="ridge", c=1e8
    )
    h, y = stored_rows(recipe, 120)
    solved = EmbeddingSolution.fit(Solver.from_sums(recipe, summed(h, y)), [0, 1, 2])
    assert (solved.readout(h).argmax(axis=1) == y).all()
    assert np.isfinite(solved.confidence(h, solved.readout(h))).all()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"hidden": -1}, "`hidden"),
        ({"hidden": 10**9}, "`hidden"),
        ({"hidden": 16_380}, "16,384"),
        ({"hidden": 16_000, "depth": 8}, "`depth"),
        ({"hidden": 0, "direct_link": False}, "direct_link=False"),
        ({"raw": True, "dtype": "int8"}, "dtype='float32'"),
        ({"c": float("nan")}, "`c"),
        ({"seed": -1}, "`seed"),
        ({"divide_by": 255}, "`raw"),
        ({"dtype": "int4"}, "`dtype"),
    ],
)
def test_impossible_heads_are_refused_by_argument(options, named):
    with pytest.raises(InputError, match=named):
        make_recipe(24, **options)


def test_a_layer_of_an_unknown_kind_is_refused():
    fields = make_recipe(24).to_json()
    fields["layers"][0]["activation"] = "gelu"
    with pytest.raises(InputError, match="gelu"):
        Recipe.from_json(fields)


def test_a_solve_loads_only_scipys_blas_and_leaves_the_package_fit_to_import():
    program = """
import sys, numpy
from pelm.head import blas
assert blas.cholesky(numpy.array([4.0]), 1) and "scipy.linalg" not in sys.modules
blas.multiply(numpy.eye(2), numpy.eye(2), numpy.empty((2, 2)))
import scipy.linalg.cython_lapack, scipy.linalg.cython_blas
assert scipy.linalg.cython_lapack.__pyx_capi__ and scipy.linalg.expm(numpy.zeros((2, 2))).trace() == 2
assert blas.cholesky(numpy.array([4.0], "float32"), 1)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
