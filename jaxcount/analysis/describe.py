"""Counts and rates before any model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..errors import InputError, refuse_reserved
from ..families.poisson import Poisson
from ..inputs import checks
from ..inputs.from_table import TableInput
from ..results.tidy import checked_level


def _by_outcome(table: TableInput, outcomes: Sequence[str], columns: Callable[[np.ndarray], Any]) -> pd.DataFrame:
    pieces = []
    for name in outcomes:
        y = table.frame.numbers(name, "outcome")
        checks.outcome(y, f"The outcome {name!r}", Poisson())
        with np.errstate(all="ignore"):
            found = pd.DataFrame({"outcome": name, **columns(table.groups.arrange(y))})
        refuse_reserved(table.groups.keys, found, "by column")
        pieces.append(pd.concat([table.groups.keys, found], axis=1))
    return pd.concat(pieces).sort_index(kind="stable").reset_index(drop=True)


def _weights(table: TableInput, name: str | None) -> np.ndarray:
    weights = np.ones(table.frame.rows) if name is None else table.frame.numbers(name, "weights")
    checks.weights(weights, f"The weights {name!r}", sampling=False)
    return np.nan_to_num(table.groups.arrange(weights))


def counts(data: Any, outcomes: Sequence[str], by: Sequence[str], weights: str | None) -> pd.DataFrame:
    table = TableInput(data, by, None)
    start, frequency = table.groups.start, _weights(table, weights)

    def columns(y: np.ndarray) -> dict[str, np.ndarray]:
        w = frequency * ~np.isnan(y)
        n, y = np.add.reduceat(w, start), np.where(w > 0, y, 0)
        mean = np.add.reduceat(w * y, start) / n
        variance = np.add.reduceat(w * (y - np.repeat(mean, table.groups.size)) ** 2, start) / (n - 1)
        return {
            "n_obs": n.astype(np.int64),
            "n_missing": (np.add.reduceat(frequency, start) - n).astype(np.int64),
            "mean": mean,
            "variance": variance,
            "variance_ratio": variance / mean,
            "zero_share": np.add.reduceat(w * (y == 0), start) / n,
            "poisson_zero_share": np.exp(-mean),
            "max": np.where(n > 0, np.maximum.reduceat(y, start), np.nan),
        }

    return _by_outcome(table, outcomes, columns)


def rates(
    data: Any, outcomes: Sequence[str], exposure: str, by: Sequence[str], weights: str | None, per: float, level: float
) -> pd.DataFrame:
    if not (isinstance(per, int | float) and 0 < per < np.inf):
        raise InputError(f"per must be a positive number, such as 1000, not {per!r}.")
    if np.ndim(exposure):
        raise InputError("exposure must be the name of a column. Put the values in the table and name them.")
    table, tail = TableInput(data, by, None), (1 - checked_level(level)) / 2
    time = table.frame.numbers(exposure, "exposure")
    checks.exposure(time, f"The exposure {exposure!r}")
    time, frequency = table.groups.arrange(time), _weights(table, weights)

    def columns(y: np.ndarray) -> dict[str, np.ndarray]:
        w = frequency * ~np.isnan(y + time)
        events, total = (np.add.reduceat(w * np.nan_to_num(values), table.groups.start) for values in (y, time))
        unit = per / np.where(total > 0, total, np.nan)
        return {
            "events": events.astype(np.int64),
            "exposure": total,
            "rate": events * unit,
            "conf_low": np.where(events > 0, special.gammaincinv(events, tail), 0) * unit,
            "conf_high": special.gammainccinv(events + 1, tail) * unit,
        }

    return _by_outcome(table, outcomes, columns)
