"""First coefficients from a survey. They save Newton steps and do not affect the answer."""

import numpy as np

from ..engine.levels import Levels
from ..families.ordinal import FAR, ContinuationRatio, Ordinal
from .design_stats import DesignStats


def _variance(found: DesignStats, coefficients: np.ndarray) -> np.ndarray:
    """The variance over rows of a linear predictor."""
    square = np.einsum("fi,fi->f", coefficients, np.einsum("fij,fj->fi", found.gram, coefficients))
    return np.maximum(square - np.einsum("fi,fi->f", coefficients, found.centre) ** 2, 0)


def _centred(found: DesignStats, target: str) -> np.ndarray:
    """The least-squares coefficients of a target less its mean."""
    return found.fits[target] - found.means[target][:, None] * found.fits["ones"]


def log_link(found: DesignStats, shift: np.ndarray, from_one: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients of the log mean, and the log of E[mu^2] / E[mu]^2 that they imply.

    For small counts the slopes are those of y / mean(y), and for large ones those of log(y). With
    ``from_one``, it is y - 1 that has the mean.
    """
    means, fits = found.means, found.fits
    exposure = means.get("exposure", 1.0)
    linear = fits["y"] / means["y"][:, None] - fits.get("exposure", fits["ones"]) / np.reshape(exposure, (-1, 1))
    if from_one:
        linear += _centred(found, "y") * (1 / np.maximum(means["y"] - 1, 0.05) - 1 / means["y"])[:, None]
    # A straight line exaggerates large effects on the log scale.
    steepness = np.maximum(np.sqrt(_variance(found, linear)) - 0.5, 1e-9)
    linear *= (np.log1p(steepness) / steepness)[:, None]
    typical = means["linked"] + np.log(exposure) + shift
    # A typical log count far above the log of the mean shows offsets that the counts do not follow.
    large = (typical > 1.5) & (typical < np.log(means["y"] + 0.5) + 5)
    slopes = np.where(large[:, None], fits["linked"], linear)
    spread = _variance(found, slopes)
    centre = np.einsum("fi,fi->f", slopes, found.centre)
    level = np.log(means["y"] / exposure) - shift - spread / 2
    level = np.where(large, np.clip(level, centre, centre + 3), level)
    spread += np.log(means.get("exposure^2", 1.0) / exposure**2)
    return slopes + (level - centre)[:, None] * fits["ones"], spread


def ordinal(found: DesignStats, levels: Levels, family: Ordinal) -> tuple[np.ndarray, np.ndarray]:
    """The design's coefficients and the thresholds. The first threshold is 0: the column of ones takes its place."""
    below = levels.weights.cumsum(axis=1)
    share = below[:, :-1] / below[:, -1:]
    # A level's rank stands in for the latent variable, whose spread is wider than the logistic's.
    slopes = _centred(found, "y")
    explained = np.minimum(_variance(found, slopes) / (found.means["y^2"] - found.means["y"] ** 2), 0.5)
    widen, density = (1 - explained[:, None]) ** -0.5, (share * (1 - share)).sum(axis=1, keepdims=True)
    if isinstance(family, ContinuationRatio):
        share, density = levels.weights[:, :-1] / (below[:, -1:] - below + levels.weights)[:, :-1], 1.4 * density
    cuts, slopes = family.curve.near(share) * widen, family.curve.unit * slopes * widen**1.5 / density
    coefficients = slopes - cuts[:, :1] * found.fits["ones"] + found.fits.get("linked", 0)
    return coefficients, np.where(levels.weights[:, 1:] > 0, cuts - cuts[:, :1], FAR)


def logistic_slopes(found: DesignStats, target: str) -> np.ndarray:
    """One scoring step of a logistic regression for a share."""
    share = np.clip(found.means[target], 0.05, 0.95)[:, None]
    return _centred(found, target) / (share * (1 - share))


def logit_link(found: DesignStats) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients of the log odds, and their variance over rows."""
    slopes, share = logistic_slopes(found, "share"), np.clip(found.means["share"], 1e-12, 1 - 1e-12)
    spread = _variance(found, slopes)
    # Averaging over rows pulls a share towards one half, and flattens its slopes.
    flatter = np.minimum(spread * share * (1 - share), 0.5)
    level = np.log(share / (1 - share)) - np.minimum(spread, 2) * (0.5 - share)
    return slopes * (1 + flatter)[:, None] + level[:, None] * found.fits["ones"] + found.fits.get("linked", 0), spread


def residual_sd(found: DesignStats) -> np.ndarray:
    fitted, square = found.fits["linked"], found.means["linked^2"]
    return np.sqrt(np.maximum(square - np.einsum("fi,fij,fj->f", fitted, found.gram, fitted), 1e-12 * square))
