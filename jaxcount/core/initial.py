"""One fit's first coefficients, from its designs' statistics. They save Newton steps and do not affect the answer."""

import jax.numpy as jnp
from jax import Array

from ..families.contract import Sketch
from ..families.ordinal import FAR, Ordinal
from .design_stats import Designs, DesignStats, quadratic
from .layout import Layout

# Above this mean log count, log(y) is a better guide to the slopes than y is.
_LARGE_LOG_COUNT = 1.5
# Above this mean of the positive counts, every zero of an inflated model is structural.
_LARGE_COUNT = 20
# A column that keeps less than this share of its pivot on the positive rows may be a level of zeros.
_KEPT_PIVOT = 0.3


def _variance(stats: DesignStats, coefficients: Array) -> Array:
    """The variance over rows of a linear predictor."""
    return jnp.maximum(quadratic(stats.gram, coefficients) - jnp.sum(coefficients * stats.centre) ** 2, 0)


def _centred(stats: DesignStats, target: str) -> Array:
    """The least-squares coefficients of a target less its mean."""
    return stats.fits[target] - stats.means[target] * stats.fits["ones"]


def _log_link(stats: DesignStats, shift: Array, from_one: bool = False) -> tuple[Array, Array]:
    """Coefficients of the log mean, and the log of E[mu^2] / E[mu]^2 that they imply.

    For small counts the slopes are those of y / mean(y), and for large ones those of log(y). With
    ``from_one``, it is y - 1 that has the mean.
    """
    means, fits = stats.means, stats.fits
    exposure = means.get("exposure", 1.0)
    linear = fits["y"] / means["y"] - fits.get("exposure", fits["ones"]) / exposure
    if from_one:
        linear += _centred(stats, "y") * (1 / jnp.maximum(means["y"] - 1, 0.05) - 1 / means["y"])
    # A straight line exaggerates large effects on the log scale.
    steepness = jnp.maximum(jnp.sqrt(_variance(stats, linear)) - 0.5, 1e-9)
    linear *= jnp.log1p(steepness) / steepness
    typical = means["linked"] + jnp.log(exposure) + shift
    # A typical log count far above the log of the mean shows offsets that the counts do not follow.
    large = (typical > _LARGE_LOG_COUNT) & (typical < jnp.log(means["y"] + 0.5) + 5)
    slopes = jnp.where(large, fits["linked"], linear)
    spread, centre = _variance(stats, slopes), jnp.sum(slopes * stats.centre)
    level = jnp.log(means["y"] / exposure) - shift - spread / 2
    level = jnp.where(large, jnp.clip(level, centre, centre + 3), level)
    spread += jnp.log(means.get("exposure^2", 1.0) / exposure**2)
    return slopes + (level - centre) * fits["ones"], spread


def _inflated_log_link(stats: DesignStats, positives: DesignStats, shift: Array) -> tuple[Array, Array]:
    """Among large counts the zeros would only drag the slopes, unless they have a level to themselves."""
    (coefficients, spread), (slopes, their_spread) = _log_link(stats, shift), _log_link(positives, shift)
    large = (positives.means["y"] > _LARGE_COUNT) & jnp.all(positives.pivots >= _KEPT_PIVOT * stats.pivots)
    level = jnp.log(stats.means["y"] / positives.means["y"]) * stats.fits["ones"]
    return jnp.where(large, slopes + level, coefficients), jnp.where(large, their_spread, spread)


def _logistic_slopes(stats: DesignStats, target: str) -> Array:
    """One scoring step of a logistic regression for a share."""
    share = jnp.clip(stats.means[target], 0.05, 0.95)
    return _centred(stats, target) / (share * (1 - share))


def _logit_link(stats: DesignStats) -> tuple[Array, Array]:
    """Coefficients of the log odds, and their variance over rows."""
    slopes, share = _logistic_slopes(stats, "share"), jnp.clip(stats.means["share"], 1e-12, 1 - 1e-12)
    spread = _variance(stats, slopes)
    # Averaging over rows pulls a share towards one half, and flattens its slopes.
    flatter = jnp.minimum(spread * share * (1 - share), 0.5)
    level = jnp.log(share / (1 - share)) - jnp.minimum(spread, 2) * (0.5 - share)
    return slopes * (1 + flatter) + level * stats.fits["ones"] + stats.fits.get("linked", 0), spread


def _ordinal(layout: Layout, family: Ordinal, stats: DesignStats, weights: Array) -> dict[str, Array]:
    """From each level's weight. The first threshold is 0: the column of ones takes its place."""
    below = jnp.sum(jnp.tri(len(weights)) * weights, axis=1)
    share = below[:-1] / below[-1]
    # A level's rank stands in for the latent variable, whose spread is wider than the logistic's.
    slopes = _centred(stats, "y")
    explained = jnp.minimum(_variance(stats, slopes) / (stats.means["y^2"] - stats.means["y"] ** 2), 0.5)
    widen, density = (1 - explained) ** -0.5, jnp.sum(share * (1 - share))
    if family.sequential:
        share, density = weights[:-1] / (below[-1] - below + weights)[:-1], 1.4 * density
    cuts, slopes = family.curve.near(share) * widen, family.curve.unit * slopes * widen**1.5 / density
    departures = jnp.where(weights[1:] > 0, cuts - cuts[0], FAR)
    return {
        "count": slopes - cuts[0] * stats.fits["ones"] + stats.fits.get("linked", 0),
        "threshold": jnp.pad(departures[:, None], ((0, 0), (0, layout.nominal))).ravel(),
    }


def initial_values(
    layout: Layout, designs: Designs, stats: DesignStats, shift: Array, level_weights: Array | None
) -> tuple[Array, Sketch, Array]:
    """The start, from these statistics of the count design, and the moments and spread behind it."""
    family, whole, nothing = layout.family, designs.whole, jnp.zeros(())
    sketch, spread = Sketch(nothing, whole.means.get("zero", nothing), nothing, nothing, nothing), nothing
    start = {block.name: jnp.zeros(block.width) for block in layout.blocks}
    if isinstance(family, Ordinal) and level_weights is not None:
        start |= _ordinal(layout, family, stats, level_weights)
    elif family.counts:
        if family.link == "logit":
            start["count"], spread = _logit_link(stats)
        elif family.inflated and designs.positives is not None:
            start["count"], spread = _inflated_log_link(stats, designs.positives, shift)
        else:
            start["count"], spread = _log_link(stats, shift, family.from_one)
        sketch = sketch._replace(
            mean=stats.means["y"],
            factorial_ratio=(stats.means["y^2"] / stats.means["y"] - 1) * jnp.exp(-spread),
            log_exposure=jnp.log(whole.means.get("exposure", 1.0)) + shift,
        )
    else:
        start["count"], square = stats.fits["linked"], stats.means["linked^2"]
        unexplained = square - quadratic(stats.gram, start["count"])
        sketch = sketch._replace(residual_sd=jnp.sqrt(jnp.maximum(unexplained, 1e-12 * square)))
    if "zero" in designs.others and family.zero_link:
        start["zero"] = family.zero_link.unit * _logistic_slopes(designs.others["zero"], "zero")
    for name, value in family.guess(sketch).items():
        start[name] += designs.ones(layout, name) * value + designs.level(name)
    return jnp.concatenate(list(start.values())), sketch, spread
