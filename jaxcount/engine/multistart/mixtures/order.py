"""The order of a mixture's components, which its likelihood leaves open."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from ....core.layout import Layout
from ....families.mixture import Mixture

# A log dispersion beyond this leaves only zeros, whatever the mean.
_ONLY_ZEROS = 15.0


def weights(layout: Layout) -> slice:
    return slice(layout.spans["weight2"].start, layout.size)


def _names(layout: Layout) -> list[list[str]]:
    return [cast(Mixture, layout.family).names(k) for k in range(layout.family.components)]


def lowest_first(layout: Layout, theta: np.ndarray, centres: Mapping[str, np.ndarray], held: np.ndarray) -> np.ndarray:
    """By each component's log mean at the ``centres`` of the designs. Those whose weight is ``held`` stay last."""

    def level(names: list[str]) -> np.ndarray:
        mean, *others = ((theta[:, layout.spans[name]] * centres.get(name, 1)).sum(axis=1) for name in names)
        return np.where(np.any(np.greater(others, _ONLY_ZEROS), axis=0), -np.inf, mean)

    spare = np.pad(held[:, weights(layout)], ((0, 0), (1, 0)))
    levels = np.stack(list(map(level, _names(layout))), axis=1)
    return np.argsort(np.where(spare, np.inf, levels), axis=1, kind="stable")


def relabelled(layout: Layout, coefficients: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The same mixtures, with their components in this order."""
    found, each = coefficients.copy(), np.arange(len(order))[:, None]
    places = np.array([layout.places(names) for names in _names(layout)])
    found[:, places] = coefficients[each[..., None], places[order]]
    odds = np.pad(coefficients[:, weights(layout)], ((0, 0), (1, 0)))[each, order]
    found[:, weights(layout)] = odds[:, 1:] - odds[:, :1]
    return found
