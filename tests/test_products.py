"""Each way of summing products over rows, against NumPy."""

import jax
import numpy as np
import pytest
from jax import lax

from jaxcount.xla import products
from jaxcount.xla.fusion import plain_tile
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
