"""Samples of many rows, against the sums written out in plain numpy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from pelm.head import packed
from pelm.head.cells import MAX_WEIGHT, Cells, Payload, add_payloads, check_payload, hidden_rows, projection
from pelm.head.recipe import FOURIER, CellGrid, HeadOptions, Layer, Recipe
from pelm.head.sums import Sums

DIM, COARSE = 12, 5


def grid_recipe(activation="relu", dtype="int8"):
    recipe = replace(HeadOptions(hidden=16, dtype=dtype).recipe(DIM), grid=CellGrid(64, COARSE, groups=2))
    if activation == FOURIER:
        return replace(recipe, layers=(Layer(16, FOURIER, "sign", 1.5, 0),), direct_link=False)
    return recipe


def random_payload(rng, rows, columns, dtype="int8"):
    def values(*shape):
        whole = rng.integers(-127, 128, shape)
        return whole.astype(np.int8) if dtype == "int8" else (whole / 127).astype(np.float32)

    cells = Cells(values(rows, columns, DIM - COARSE), values((rows + 1) // 2, (columns + 1) // 2, COARSE))
    weights, targets = rng.integers(0, MAX_WEIGHT + 1, (rows, columns)), rng.integers(0, 256, (rows, columns))
    return Payload(cells, weights, targets, b"twelve bytes")


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (7, 4), (6, 6)])
def test_coarse_values_are_interpolated_and_need_not_be_joined_for_a_product(shape):
    rng = np.random.default_rng(0)
    cells = random_payload(rng, *shape, "float32").cells
    places = np.indices(shape) / 2
    layers = [ndimage.map_coordinates(one, places, order=1, mode="nearest") for one in cells.coarse.transpose(2, 0, 1)]
    expected = np.dstack([cells.fine, *layers])
    np.testing.assert_allclose(cells.joined(), expected.reshape(-1, DIM), atol=1e-6)
    weights = rng.normal(size=(3, DIM)).astype(np.float32)
    np.testing.assert_allclose(cells.times(weights), expected @ weights.T, atol=1e-5)
    grouped = np.vstack([projection(grid_recipe()), weights])
    np.testing.assert_allclose(cells.times(grouped, 16, 2), expected @ grouped.T, atol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_fourier_rows_are_the_cosine_and_the_sine_of_each_projection(dtype):
    recipe = grid_recipe(FOURIER, dtype)
    rows = random_payload(np.random.default_rng(1), 4, 4, dtype).cells.joined()
    angles = 1.5 * (rows / recipe.input_scale) @ projection(recipe).T
    hidden = hidden_rows(recipe, rows) / (127 if recipe.exact else 1)
    np.testing.assert_allclose(hidden[:, ::2] + 1j * hidden[:, 1::2], np.exp(1j * angles), atol=0.02)


@pytest.mark.parametrize("activation", ["relu", FOURIER])
def test_int8_sums_are_exact_in_any_order_and_can_be_taken_back(activation):
    rng, recipe = np.random.default_rng(2), grid_recipe(activation)
    payloads = [(random_payload(rng, *shape), number) for shape, number in [((40, 33), 1), ((3, 3), 2), ((9, 20), 1)]]
    m, p = np.zeros((recipe.width, recipe.width), np.int64), {1: 0, 2: 0}
    for payload, number in payloads:
        hidden = hidden_rows(recipe, payload.cells.joined()).astype(np.int64)
        m += hidden.T @ (payload.weights.reshape(-1, 1) * hidden)
        p[number] += payload.targets.ravel() @ hidden
    encoded = [(payload.to_bytes(), number) for payload, number in payloads]
    extra = [(random_payload(rng, 30, 30).to_bytes(), 3)]
    sums = Sums(recipe.width)
    add_payloads(sums, recipe, encoded[::-1] + extra)
    add_payloads(sums, recipe, extra, -1)
    assert np.array_equal(np.concatenate(list(packed.columns(sums.m, recipe.width))), m[np.tril_indices(len(m))])
    assert sums.classes.n == {1: 2, 2: 1}
    assert all(np.array_equal(sums.classes.p[number], p[number]) for number in p)


def test_a_payload_from_elsewhere_is_refused_unless_it_can_be_summed():
    rng, recipe = np.random.default_rng(3), grid_recipe()
    good = random_payload(rng, 5, 4)
    check_payload(recipe, good.to_bytes())
    assert Payload.from_bytes(recipe, good.to_bytes()).note == b"twelve bytes"
    too_heavy = replace(good, weights=good.weights + MAX_WEIGHT)
    for bad in (b"", bytes(16), good.to_bytes()[:-1], good.to_bytes() + b"\0", too_heavy.to_bytes()):
        with pytest.raises(ValueError, match=r"sample|buffer"):
            check_payload(recipe, bad)
    with_nan = random_payload(rng, 5, 4, "float32")
    with_nan.cells.coarse[0, 0, 0] = np.nan
    with pytest.raises(ValueError, match="out of range"):
        check_payload(grid_recipe(dtype="float32"), with_nan.to_bytes())


def test_a_grid_survives_json():
    recipe = grid_recipe(FOURIER)
    assert Recipe.from_json(recipe.to_json()) == recipe
