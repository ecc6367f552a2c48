"""A first pass over each design of one fit: its scale, its rank, and least-squares fits to start from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..families.poisson import log_count
from ..xla.fusion import apart
from ..xla.internals import portable
from ..xla.products import Products, add_up
from ..xla.settings import namespace
from ..xla.special import exp, reciprocal
from . import tiles
from .layout import Layout, Values, offset_name
from .sweep_operator import solve_by_sweeping

# About the log of one half, which stands in for a count of 0.
_LOG_OF_ZERO = -0.7
# A pivot below this share of its column's mean square is rounding.
_ALIASED = 1e-12
# A mean square beyond this, either way, would overflow in products with the weights.
_EXTREME = 1e60


@portable
class DesignStats(NamedTuple):
    """Means are over the chosen rows, by weight. Vectors have one entry for each column."""

    rows: Values
    weight: Values
    gram: Values  # the mean of x x'
    pivots: Values  # what each column keeps of its mean square after the earlier ones
    centre: Values  # the mean of x
    means: dict[str, Values]
    # Least-squares coefficients for a target of 1 ("ones") and for functions of the outcome.
    fits: dict[str, Values]


@portable
class Designs(NamedTuple):
    # The count design on all rows, and on those with a positive count if the family has a zero part.
    whole: DesignStats
    positives: DesignStats | None
    # The zero and dispersion parts', each on the rows that speak of it.
    others: dict[str, DesignStats]

    def by_part(self, layout: Layout) -> dict[str, DesignStats]:
        """For each predictor that has a design."""
        parts = [block.predictor for block in layout.blocks if block.name in layout.designs]
        count = self.positives if parts[0].positives_only and self.positives else self.whole
        return {part.name: self.others.get(part.like or part.name, count) for part in parts}

    def ones(self, layout: Layout, part: str) -> Values:
        """Coefficients that make a predictor 1 on every row, or as nearly as its design allows."""
        return self.by_part(layout)[part].fits["ones"] if part in layout.designs else 1.0

    def level(self, part: str) -> Values:
        """Coefficients that cancel a zero or dispersion part's offset, as nearly as its design allows."""
        return self.others[part].fits.get("linked", 0.0) if part in self.others else 0.0


def quadratic(matrix: Array, vector: Array) -> Array:
    return jnp.sum(vector[:, None] * matrix * vector)


def independent(stats: DesignStats, least: float) -> Values:
    """Whether every column that is not all zeros keeps this share of its square after the earlier ones."""
    size = namespace(stats.gram).diagonal(stats.gram, axis1=-2, axis2=-1)
    sound = (stats.pivots > least * size) & (size > 1 / _EXTREME) & (size < _EXTREME)
    return (sound | ((size == 0) & (stats.centre == 0))).all(axis=-1)


def whitening(gram: Values) -> Values:
    """A triangular basis in which a design's columns are orthonormal. A column of zeros stays one."""
    xp = namespace(gram)
    absent = (xp.diagonal(gram, axis1=-2, axis2=-1) == 0)[..., None] * xp.eye(gram.shape[-1])
    return xp.linalg.inv(xp.linalg.cholesky(gram + absent)).mT - absent


def _of_design(
    link: str | None, data: Mapping[str, Array], task: Mapping[str, Any], above: Array, exclusive: range
) -> DesignStats:
    """Of ``data["design"]``, on the rows whose outcome is above a value."""

    def products(index: Array) -> Any:
        tile: Any = apart(index, lambda: tiles.load(data, task, index))
        y, x, offset = tile["y"], tile["design"], tile.get("offset", 0.0)
        weights = jnp.where(y > above, tile["weights"], 0.0)
        targets, others = {"ones": jnp.ones_like(y)}, dict[str, Array]()
        moments = {"y": y, "y^2": y * y, "zero": jnp.where(y == 0, 1.0, 0.0)}
        if link == "log":
            targets |= {"y": y, "linked": jnp.where(y > 0, log_count(y, tile), _LOG_OF_ZERO) - offset}
            if "offset" in tile:
                targets["exposure"] = exp(tile["offset"] - task["shift"])
                others["exposure^2"] = targets["exposure"] ** 2
        elif link == "identity":
            targets["linked"], others["linked^2"] = y - offset, (y - offset) ** 2
        elif link is None:
            targets |= {"zero": moments["zero"]} | ({"linked": -offset} if "offset" in tile else {})
        else:
            targets |= {"share": y * reciprocal(tile["trials"])} if link == "logit" else {"y": y}
            targets |= {"linked": -offset} if "offset" in tile else {}
        if link not in ("identity", None):
            others |= {name: own for name, own in moments.items() if name not in targets}
        targets, others = tiles.weigh(weights, (targets, others))
        return (
            Products(jnp.where(weights > 0, 1.0, 0.0)),
            Products(targets["ones"], x, x, exclusive),
            {name: Products(target, x) for name, target in targets.items()},
            {name: Products(values) for name, values in (targets | others).items()},
        )

    rows, gram, pulls, totals = add_up(products, tiles.in_fit(data, task))
    weight = totals["ones"][0, 0]
    gram, pulls, totals = jax.tree.map(lambda total: total / jnp.where(weight > 0, weight, 1.0), (gram, pulls, totals))
    least = _ALIASED * jnp.diagonal(gram)
    _, inverse, pivots = solve_by_sweeping(gram, least, lambda pivots, _: jnp.where(pivots > least, 1 / pivots, 0.0))
    means = {name: total[0, 0] for name, total in totals.items()}
    fits = {name: jnp.sum(inverse * pull, axis=0) for name, pull in pulls.items()}
    return DesignStats(rows[0, 0], weight, gram, pivots, pulls["ones"][:, 0], means, fits)


def of_designs(layout: Layout, data: Mapping[str, Array], task: Mapping[str, Any]) -> Designs:
    family = layout.family

    def of_part(part: str, above: Array) -> DesignStats:
        columns = {"y": "y", "weights": "weights", "design": part, "offset": offset_name(part)}
        columns |= {name: name for name in ("log_y", "trials")} if part == "count" else {}
        columns = {seen: name for seen, name in columns.items() if name in data}
        start = {seen: task["start"][name] for seen, name in columns.items()}
        link, exclusive = (family.link, layout.exclusive) if part == "count" else (None, range(0))
        own = {seen: data[name] for seen, name in columns.items()}
        return _of_design(link, own, {**task, "start": start}, above, exclusive)

    others = {
        part.name: of_part(part.name, jnp.asarray(0.0 if part.positives_only else -jnp.inf))
        for part in family.predictors[1:]
        if part.name in layout.designs and not part.like
    }
    if not family.zero_link:
        return Designs(of_part("count", jnp.asarray(-jnp.inf)), None, others)
    # In a loop, so that the pass compiles once.
    both = lax.map(lambda above: of_part("count", above), jnp.array([-jnp.inf, 0.0]))
    return Designs(jax.tree.map(lambda pair: pair[0], both), jax.tree.map(lambda pair: pair[1], both), others)
