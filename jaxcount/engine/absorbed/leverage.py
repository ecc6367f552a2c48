"""What the intercepts take from the residuals, which a sandwich on the slopes alone does not see."""

import numpy as np
import pandas as pd

from ...runtime.batch import Batch
from ..rows import Rows, numbered


def taken_information(batch: Batch, theta: np.ndarray, by_cluster: bool, frequencies: bool) -> np.ndarray:
    """The part of each fit's information that its scores' squares lack. It is 0 for levels that lie within clusters."""
    rows = Rows(numbered(batch))
    weights, design = rows.weights * np.exp(rows.predictors(theta)["count"]), rows.jacobians["count"]
    found = np.zeros((*theta.shape, theta.shape[1]))
    for level in rows.level.values():
        share = 1 / np.bincount(level, weights)[level]
        if by_cluster:
            cell = pd.factorize(level * (batch.stacked("cluster").max() + 1) + batch.stacked("cluster"))[0]
            pulls = np.array([np.bincount(cell, own)[cell] for own in weights * design])
        else:
            pulls = design * weights / (rows.weights if frequencies else 1)
        found += rows.products(design * (weights * share), pulls)
    return np.nan_to_num(found, posinf=0, neginf=0)


def restored(covariance: np.ndarray, root: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Stretched in each direction by the root of what is left there. ``root`` is that of the model's covariance."""
    shares, vectors = np.linalg.eigh(root.mT @ taken @ root)
    # Shares of several factors overlap, so their sum can reach 1.
    left, directions = np.sqrt(1 - shares.clip(0, 0.75)), root @ vectors
    stretch = (
        np.eye(root.shape[1])
        + directions * ((1 / left - 1) / np.maximum(shares, 1e-9))[:, None] @ directions.mT @ taken
    )
    return stretch @ covariance @ stretch.mT
