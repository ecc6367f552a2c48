"""The part and name of each coefficient."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .fitted import FittedModel


class Terms(NamedTuple):
    parts: list[str]
    # The distinct names, and each fit's index into them: thresholds are named after its own levels.
    names: list[str]
    codes: np.ndarray


def level_name(fitted: FittedModel, fit: int, value: float) -> str:
    labels = fitted.data.labels.get(fitted.data.outcomes[fit])
    return labels[int(value)] if labels else f"{value:.15g}"


def terms(fitted: FittedModel) -> Terms:
    layout, parts, names = fitted.layout, [], []
    for block in layout.blocks:
        parts += [block.part] * block.width
        names += block.labels(fitted.data.names.get(block.name, ()))
    codes = np.broadcast_to(np.arange(layout.size), (len(fitted), layout.size))
    if screen := fitted.data.screen:
        swapped = [
            part in layout.family.mean_parts and name == str(screen.names[0])
            for part, name in zip(parts, names, strict=True)
        ]
        codes = np.where(swapped, len(names) + screen.candidate[:, None], codes)
        names += map(str, screen.names)
    if layout.ordinal:
        codes, levels, cuts = codes.copy(), np.nan_to_num(fitted.estimates.levels), layout.spans["threshold"]
        named = (
            np.unique(fitted.data.outcomes, return_inverse=True)[1]
            if fitted.data.labels
            else np.zeros(len(fitted), int)
        )
        rank, values = pd.factorize(levels.ravel())
        rank = rank.reshape(levels.shape)
        keys = (named[:, None] * len(values) + rank[:, :-1]) * len(values) + rank[:, 1:]
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        codes[:, cuts] = len(names) + (
            inverse.reshape(-1, 1) * layout.per_threshold + range(layout.per_threshold)
        ).reshape(len(fitted), -1)
        parts[cuts] = ["threshold", *["nominal"] * layout.nominal] * layout.cuts
        names[cuts] = ["slope"] * layout.widths[-1]
        for fit, cut in zip(*np.divmod(first, layout.cuts), strict=True):
            name = "|".join(level_name(fitted, fit, value) for value in levels[fit, cut : cut + 2])
            names += [name, *(f"{column}:{name}" for column in fitted.data.names["count"][: layout.nominal])]
    return Terms(parts, names, codes)
