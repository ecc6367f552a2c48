"""One fit."""

from typing import Any

import numpy as np
import pandas as pd

from ..analysis import checks, resample, score_tests
from ..analysis.rows import Rows
from ..analysis.unchanged import CHANGED, has_changed
from ..errors import MAX_REPLICATES, InputError, checked_seed, whole_number
from ..inputs.model import Model
from ..reports import pages
from ..results import predict, summary, tidy
from ..results.fitted import FittedModel
from ..results.messages import STATUS_NAMES, messages
from ..results.terms import terms
from ..runtime.batch import pieces
from .results import Results

# Parts whose terms say what they are, such as "alpha".
_UNPREFIXED = ("dispersion", "threshold", "random")


class Fit(Results):
    """One fitted model."""

    def __init__(self, fitted: FittedModel, keys: pd.DataFrame | None = None) -> None:
        super().__init__(pd.DataFrame(index=range(1)) if keys is None else keys, [(fitted, np.zeros(1, int))])
        self._fitted = fitted

    @property
    def model(self) -> Model:
        return self._fitted.data.model

    @property
    def family(self) -> str:
        return self.model.family

    @property
    def status(self) -> str:
        return STATUS_NAMES[self._fitted.estimates.status[0]]

    @property
    def message(self) -> str:
        return messages(self._fitted)[0][0]

    @property
    def loglik(self) -> float:
        return float(tidy.criteria(self._fitted)["loglik"][0])

    @property
    def aic(self) -> float:
        return float(tidy.criteria(self._fitted)["aic"][0])

    @property
    def bic(self) -> float:
        return float(tidy.criteria(self._fitted)["bic"][0])

    @property
    def n_obs(self) -> int:
        """The number of rows used, or the sum of their frequency weights."""
        return int(self._fitted.estimates.n_obs[0])

    @property
    def k(self) -> int:
        """The number of parameters, less the aliased."""
        return int(np.nan_to_num(self._fitted.estimates.k[0]))

    def _by_coefficient(self, column: str) -> Any:
        table = self.tidy()
        if self._fitted.data.source is None:
            return table[column].to_numpy()
        own = (table.part == "count") | ~table.term.duplicated(keep=False) & table.part.isin(_UNPREFIXED)
        return pd.Series(table[column].to_numpy(), [*table.term.where(own, table.part + ":" + table.term)], name=column)

    @property
    def params(self) -> Any:
        """The estimates of ``tidy()``: a Series with names such as "age" and "zero:age", or an array for arrays."""
        return self._by_coefficient("estimate")

    @property
    def std_errors(self) -> Any:
        return self._by_coefficient("std_error")

    def vcov(self) -> pd.DataFrame:
        """The covariance of the rows of ``tidy()``, indexed by part and term."""
        (parts, names, codes), j = terms(self._fitted), tidy.listed(self._fitted)[1]
        index = pd.MultiIndex.from_tuples([(parts[i], names[codes[0, i]]) for i in j], names=["part", "term"])
        slope = self._fitted.estimates.jacobian[0, j]
        return pd.DataFrame(self._fitted.estimates.covariance[0][np.ix_(j, j)] * np.outer(slope, slope), index, index)

    def predict(self, new: Any = None, kind: str = "mean", *, random: str = "fitted") -> np.ndarray:
        """One value for each new row, or for each row that the fit used.

        ``kind`` is "mean" or "variance" of the outcome, "prob_zero" or "prob_positive", "count_mean"
        (before inflation or truncation), "zero_part" (its probability) or "linear" (the count predictor).
        New rows bring their own exposure. A row with a missing value gives NaN.

        ``random`` is "fitted" for each known level's own effects and the population's average for any other level,
        "average" for that average throughout, or "zero" for every effect at 0.
        """
        self._refuse_changed(new)
        return predict.predict(self._fitted, new, kind, random)

    def residuals(self, kind: str = "pearson", *, seed: int | None = 0) -> np.ndarray:
        """For each row used: "response", "pearson", "deviance", or randomised "quantile" residuals."""
        self._refuse_changed()
        rows = Rows(self._fitted)
        return checks.residuals(rows, kind, seed)[rows.present]

    def simulate(self, replicates: int | None = None, *, new: Any = None, seed: Any = None) -> np.ndarray:
        """Outcomes drawn from the fit, for the rows used or for new ones: (rows,) or (replicates, rows)."""
        if replicates is not None:
            replicates = whole_number(replicates, "replicates", 1, MAX_REPLICATES)
        if self.model.correlation:
            raise InputError(
                "GEE gives a mean and a correlation, but no distribution to draw from. Fit random effects."
            )
        self._refuse_changed(new)
        batch = self._fitted.data.batch if new is None else predict.new_rows(self._fitted, new)
        rng, draws = np.random.default_rng(checked_seed(seed)), []
        for copies in pieces(np.full(1 if replicates is None else replicates, batch.size[0])):
            rows = Rows(self._fitted.take(0 * copies), batch.take(0 * copies))
            drawn = resample.draw(rows, [(rng, len(copies))])
            draws.append((drawn[rows.present] if new is None else drawn).reshape(len(copies), -1))
        return draws[0][0] if replicates is None else np.concatenate(draws)

    def summary(self, *, level: float = 0.95) -> str:
        notes = score_tests.overdispersion_note(self._fitted)
        notes = [CHANGED] if has_changed(self._fitted) else notes
        return summary.describe(self._fitted, self.glance().iloc[0], self.tidy(level=level), level, notes)

    def _repr_html_(self) -> str:
        return pages.paragraphs(self.summary().split("\n\n")[0]) + pages.table(
            self.tidy().iloc[:, self.keys.shape[1] : -1]
        )

    def __repr__(self) -> str:
        return str(self.summary())
