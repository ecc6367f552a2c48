"""Each way of summing products over rows, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcount.core.sweep_operator import solve_by_sweeping
from jaxcount.runtime.dummies import exclusive_columns
from jaxcount.xla import products
from jaxcount.xla.fusion import plain_tile
from jaxcount.xla.products import Products, add_up
from jaxcount.xla.settings import own_settings


@pytest.mark.parametrize("on_gpu", [0, 32])
def test_sums_of_products(on_gpu):
    rows = np.random.default_rng(0).normal(size=(41, 96))

    def wanted(rows, product):
        value, few, some, many = rows[0], rows[1:3], rows[1:11], rows[1:]
        pairs = (
            (None, None),
            (few, few),
            (some, some),
            (many, many),
            (many, None),
            (few, many),
            (many, few),
            (some, few),
        )
        return [product(value, *pair) for pair in pairs]

    def by_numpy(value, left, right):
        left, right = (np.ones((1, 96)) if side is None else side for side in (left, right))
        return value * left @ right.T

    def of_tile(index):
        return wanted(lax.dynamic_slice_in_dim(rows, 32 * index, 32, axis=1), products.Products)

    with own_settings(), plain_tile(on_gpu):
        found = jax.jit(lambda tiles: products.add_up(of_tile, tiles))(3)
    for ours, theirs in zip(found, wanted(rows, by_numpy), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12, strict=True)


@pytest.mark.parametrize(("width", "exclusive"), [(12, range(2, 11)), (70, range(1, 70)), (70, range(0))])
def test_a_wide_or_dummy_coded_design_sums_to_its_square(width, exclusive):
    rng = np.random.default_rng(0)
    design, weights = rng.normal(size=(width, 256)), rng.random(256)
    design[exclusive] *= np.arange(len(exclusive))[:, None] == rng.integers(len(exclusive) + 1, size=256)
    assert exclusive_columns(design) == exclusive
    with own_settings():
        x = jnp.asarray(design)
        found = jax.jit(lambda: add_up(lambda _: Products(jnp.asarray(weights), x, x, exclusive), jnp.asarray(1)))()
    np.testing.assert_allclose(found, design * weights @ design.T, atol=1e-11)


def test_one_late_row_with_two_levels_shortens_the_exclusive_columns():
    design = 1.0 * (np.arange(30)[:, None] == np.arange(3000) % 30)
    assert exclusive_columns(design) == range(1, 30)
    design[20, -25] = -1
    assert exclusive_columns(design) == range(20)


def test_a_sweep_by_panels_inverts_all_but_the_pivots_it_skips():
    rng = np.random.default_rng(0)
    matrix, vector, kept = np.cov(rng.normal(size=(53, 200))), rng.normal(size=53), np.arange(53) % 7 > 0
    with own_settings():
        found = jax.jit(lambda: solve_by_sweeping(matrix, vector, lambda pivots, _: kept / pivots))()
    want = np.zeros((53, 53))
    want[np.ix_(kept, kept)] = np.linalg.inv(matrix[np.ix_(kept, kept)])
    np.testing.assert_allclose(found.inverse, want, atol=1e-12)
    np.testing.assert_allclose(found.solution, want @ vector, atol=1e-12)
