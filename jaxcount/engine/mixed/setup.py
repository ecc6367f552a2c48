"""What is known of the random effects before Newton's method: their scales and starts, and any reason to stop."""

from typing import NamedTuple

import numpy as np

from ...core.layout import Layout
from ...core.random_effects import RandomEffects, semidefinite_root
from ...core.status import FailureReason
from ..rows import Rows

# The SDs that a start may have, in the units of the predictor, and the variance that weighs the levels for it.
_LEAST_START, _MOST_START, _USUAL_VARIANCE = 0.2, 2.0, 0.25
# Variances are told apart if their patterns keep this share of their squares after each other.
_DISTINCT = 1e-10


class RandomSetup(NamedTuple):
    """For each fit, over all its coefficients."""

    metric: np.ndarray
    start: np.ndarray
    # For an SD: its covariate's size over what is left of it after the others that its level has no correlation with.
    overlap: np.ndarray
    # The variance that the effects add to the count predictor at the start.
    variance: np.ndarray
    # About the largest posterior precision of any level.
    sharpness: np.ndarray
    failure: np.ndarray


def _standardised(rows: Rows, block: RandomEffects) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each fit's mean of z z', a basis in which the columns are orthonormal, and the columns in it."""
    design, weights = np.ascontiguousarray(rows.batch.stacked(block.name).T), rows.weights
    gram = rows.products(weights * design, design) / rows.total(weights)[:, None, None]
    root = semidefinite_root(gram if block.term.correlated else gram * np.eye(len(design)))
    # An aliased column becomes one of zeros.
    aliased = (root.diagonal(0, 1, 2) == 0)[..., None]
    basis = np.linalg.inv(root + aliased * np.eye(len(design))) * ~aliased
    return gram, basis, np.einsum("ijr,jr->ir", basis.transpose(1, 2, 0).repeat(rows.size, axis=2), design)


def _overlap(rows: Rows) -> np.ndarray:
    found, blocks = np.ones((len(rows.size), rows.layout.size)), rows.layout.random_blocks
    for key in {(block.term.factor, block.term.part) for block in blocks}:
        own = [block for block in blocks if (block.term.factor, block.term.part) == key]
        if len(own) > 1 or not own[0].term.correlated:
            design = np.hstack([rows.batch.stacked(block.name) for block in own]).T
            gram, places = rows.products(design, design), [b.span.start + k for b in own for k in range(b.term.effects)]
            unit = np.maximum(gram.diagonal(0, 1, 2), 1e-300) ** -0.5
            inverse = np.linalg.inv(gram * unit[:, None] * unit[..., None] + _DISTINCT * np.eye(len(design)))
            found[:, places] = np.sqrt(inverse.diagonal(0, 1, 2))
    return found


def _dependent(rows: Rows, patterns: list[np.ndarray]) -> np.ndarray:
    gram = rows.products(stacked := np.stack(patterns), stacked)
    unit = np.maximum(gram.diagonal(0, 1, 2), 1e-300) ** -0.5
    return np.linalg.eigvalsh(gram * unit[:, None] * unit[..., None])[:, 0] < _DISTINCT


def _has_own_scatter(rows: Rows, part: str) -> np.ndarray:
    """Whether an effect for each row would only repeat what the family has: a dispersion, or a latent scale."""
    layout = rows.layout
    if part != "count" or layout.dispersions or layout.ordinal:
        return np.ones(len(rows.size), bool)
    return (
        rows.total(rows.batch.stacked("trials") > 1) == 0 if layout.family.row_data else np.zeros(len(rows.size), bool)
    )


def _failure(rows: Rows, columns: dict[str, np.ndarray], weight: np.ndarray) -> np.ndarray:
    """Each variance or covariance implies a matrix among the rows. Applied to one vector, they must be independent."""
    failure = np.full(len(rows.size), int(FailureReason.NOT))
    for part in rows.moved:
        blocks = [block for block in rows.layout.random_blocks if block.term.part == part]
        single = np.any([rows.levels[block.term.factor] >= weight for block in blocks], axis=0)
        if sum(block.width for block in blocks) == 1:
            alike = rows.total(columns[blocks[0].name][0] ** 2) == 0
        else:
            probe, patterns = np.sin((np.arange(len(rows.y)) - rows.start.repeat(rows.size) + 1.0) ** 2), []
            for block in blocks:
                z, level = columns[block.name], rows.level[block.term.factor]
                sums = [np.bincount(level, own * probe)[level] for own in z]
                patterns += [z[j] * sums[k] + z[k] * sums[j] for j, k in block.term.entries]
            alike = _dependent(rows, patterns)
            single |= _dependent(rows, [*patterns, probe]) & (rows.size == weight)
        failure[single & _has_own_scatter(rows, part)] = FailureReason.LIKE_DISPERSION
        failure[alike] = FailureReason.LIKE_EACH_OTHER
    failure[np.min(list(rows.levels.values()), axis=0) < 2] = FailureReason.ONE_GROUP
    return failure


def set_up(rows: Rows, theta: np.ndarray, weight: np.ndarray) -> RandomSetup:
    """``theta`` has a fit without random effects. Each variance starts from the levels' scores there, by moments."""
    layout: Layout = rows.layout
    fits, terms = len(theta), rows.terms(rows.predictors(theta), rows.moved)
    metric, start, columns = np.zeros((fits, layout.size, layout.size)), theta.copy(), {}
    total, sharpness = np.zeros(fits), np.zeros(fits)
    for block in layout.random_blocks:
        part, count, (j, k) = block.term.part, rows.levels[block.term.factor], np.transpose(block.term.entries)
        gram, basis, columns[block.name] = _standardised(rows, block)
        metric[:, block.span, block.span] = gram[:, j[:, None], j] * (k[:, None] == k)
        level, firsts, variances = rows.level[block.term.factor], np.cumsum(count) - count, []
        for z in columns[block.name]:
            score = np.bincount(level, z * terms.first[part])
            information = np.maximum(np.bincount(level, -z * z * terms.second[part, part]), 0)
            say = (1 + _USUAL_VARIANCE * information) ** -2
            excess, size = np.add.reduceat(say * [score**2 - information, information**2], firsts, axis=1)
            variances.append(np.nan_to_num(np.log1p(excess / size)).clip(_LEAST_START**2, _MOST_START**2))
            sharpness = np.fmax(sharpness, variances[-1] * np.maximum.reduceat(information, firsts))
        start[:, block.span] = block.from_covariance(np.einsum("fai,af,faj->fij", basis, variances, basis))
        total += sum(variances) * (part == "count")
    return RandomSetup(metric, start, _overlap(rows), total, sharpness, _failure(rows, columns, weight))
