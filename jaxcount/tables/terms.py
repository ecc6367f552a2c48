"""The part and name of each coefficient."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .job import Run


class Terms(NamedTuple):
    parts: list[str]
    # The distinct names, and each fit's index into them: thresholds are named after its own levels.
    names: list[str]
    codes: np.ndarray


def level_name(run: Run, fit: int, value: float) -> str:
    labels = run.job.labels.get(run.job.outcomes[fit])
    return labels[int(value)] if labels else f"{value:.15g}"


def terms(run: Run) -> Terms:
    layout, parts, names = run.layout, [], []
    for predictor, width in zip(layout.family.predictors, layout.widths, strict=True):
        own = run.job.names.get(predictor.name, (predictor.term,))
        parts += [predictor.name] * width
        names += ["Intercept"] * (width - len(own)) + list(own)
    codes = np.broadcast_to(np.arange(layout.size), (len(run), layout.size))
    if layout.ordinal:
        codes, levels, cuts = codes.copy(), np.nan_to_num(run.estimates.levels), layout.spans["threshold"]
        named = np.unique(run.job.outcomes, return_inverse=True)[1] if run.job.labels else np.zeros(len(run), int)
        rank, values = pd.factorize(levels.ravel())
        rank = rank.reshape(levels.shape)
        keys = (named[:, None] * len(values) + rank[:, :-1]) * len(values) + rank[:, 1:]
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        codes[:, cuts] = len(names) + (inverse.reshape(-1, 1) * layout.block + range(layout.block)).reshape(
            len(run), -1
        )
        parts[cuts] = ["threshold", *["nominal"] * layout.nominal] * layout.cuts
        names[cuts] = ["slope"] * layout.widths[-1]
        for fit, cut in zip(*np.divmod(first, layout.cuts), strict=True):
            name = "|".join(level_name(run, fit, value) for value in levels[fit, cut : cut + 2])
            names += [name, *(f"{column}:{name}" for column in run.job.names["count"][: layout.nominal])]
    return Terms(parts, names, codes)
