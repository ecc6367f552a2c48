"""A scikit-learn estimator."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, column_or_1d, validate_data

from .analysis.rows import Rows
from .api.fitting import fit
from .errors import FitWarning, InputError
from .inputs.model import Model
from .results.predict import new_rows


def _dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X


def _columns(X: np.ndarray, exposure: Any, exposed: bool) -> dict[str, np.ndarray]:
    """The formula gets names of its own, so that no feature's name is read as code."""
    columns = {f"x{j}": column for j, column in enumerate(X.T)}
    if exposure is not None and not exposed:
        raise InputError("This was fitted without an exposure, so it takes none.")
    if exposed:
        columns["exposure"] = (
            np.full(len(X), 1.0 if exposure is None else exposure, float)
            if np.ndim(exposure) == 0
            else column_or_1d(exposure, dtype=float)
        )
        check_consistent_length(X, columns["exposure"])
    return columns


def _whole(columns: dict[str, np.ndarray], y: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """A fraction is shared between the counts on either side of it, which for Poisson is its quasi-likelihood."""
    if y.min() < 0:
        raise InputError(f"y must not be negative, but has {y.min():g}.")
    below, share = np.divmod(y, 1)
    rows = np.r_[np.arange(len(y)), np.flatnonzero(share)]
    counts, shares = np.r_[below, below[share > 0] + 1], np.r_[1 - share, share[share > 0]]
    return {name: own[rows] for name, own in columns.items()} | {"y": counts, "weight": weights[rows] * shares}


def _estimable(X: np.ndarray) -> int:
    """How many of the first features to keep. As in R, those that the rows cannot determine get no coefficient."""
    if len(X) > 10 * X.shape[1] or (most := max(len(np.unique(X, axis=0)) - 1, 1)) >= X.shape[1]:
        return X.shape[1]
    message = f"There are too few distinct rows for {X.shape[1]} features, so only the first {most} are used."
    warnings.warn(message, FitWarning, stacklevel=3)
    return most


class CountRegressor(RegressorMixin, BaseEstimator):
    """A count regression on all the features and an intercept. ``score`` is the mean log-probability.

    Args:
        family: Any of jaxcount's for counts that have no number of trials.
        zero: Whether a zero part has all the features, or only an intercept.
        penalty: None, or "firth".

    Attributes:
        coef_, intercept_: Those of the count part. An aliased feature's is 0.
        fit_: The ``Fit``, in which the features are x0, x1, ...
    """

    def __init__(self, family: str = "poisson", *, zero: bool = False, penalty: str | None = None) -> None:
        self.family, self.zero, self.penalty = family, zero, penalty

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # The checks read a score as R squared.
        tags.target_tags.positive_only = tags.regressor_tags.poor_score = True
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True, ensure_min_samples=2, accept_sparse="csr")
        X = _dense(X)
        weights = _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        rows = _whole(_columns(X, exposure, exposure is not None), y, weights)
        names = [f"x{j}" for j in range(X.shape[1])]
        used = names[: _estimable(X[weights > 0])]
        options: dict[str, Any] = {} if exposure is None else {"exposure": "exposure"}
        if (rows["weight"] != 1).any():
            options["sampling_weights" if (rows["weight"] % 1).any() else "weights"] = "weight"
        zero = "~ " + " + ".join(used) if self.zero else None
        self.fit_ = fit(
            Model("y ~ " + " + ".join(used), family=self.family, zero=zero, penalty=self.penalty, **options), rows
        )
        if self.fit_.status in ("degenerate", "not_converged"):
            raise InputError(f"The fit is {self.fit_.status}. {self.fit_.message}")
        params = self.fit_.params.reindex(["Intercept", *names]).fillna(0).to_numpy()
        self.intercept_, self.coef_ = float(params[0]), params[1:]
        return self

    def _new(self, X: Any, exposure: Any) -> dict[str, np.ndarray]:
        check_is_fitted(self)
        X = _dense(validate_data(self, X, dtype=float, reset=False, accept_sparse="csr"))
        return _columns(X, exposure, self.fit_.model.exposure is not None)

    def _rows(self, new: dict[str, np.ndarray]) -> Rows:
        batch, ones = new_rows(self.fit_._fitted, new), np.ones(len(new["x0"]))
        # Its offset is NaN on rows that need an aliased coefficient. Here that is 0, as in scikit-learn's own models.
        return Rows(
            self.fit_._fitted, batch.with_stacked(offset=np.log(new.get("exposure", ones)), y=new.get("y", ones))
        )

    def predict(self, X: Any, exposure: Any = None) -> np.ndarray:
        """The mean count. Without an exposure it is for one unit of it."""
        return self._rows(self._new(X, exposure)).reported("mean")

    def score(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> float:
        """The mean log-probability of the counts. Higher is better."""
        new, y = self._new(X, exposure), column_or_1d(y, dtype=float)
        if exposure is None and "exposure" in new:
            raise InputError("This was fitted with an exposure, so scoring needs one too.")
        check_consistent_length(new["x0"], y)
        rows = _whole(new, y, _check_sample_weight(sample_weight, new["x0"][:, None], ensure_non_negative=True))
        return float(np.average(self._rows(rows).log_prob(), weights=rows["weight"]))
