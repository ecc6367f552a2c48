"""What the engine is asked for, beyond the estimates."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Options:
    cov: Literal["model", "sandwich", "cluster", "hac"] = "model"
    # The weights are sampling weights, not frequencies.
    sampling: bool = False
    # Estimate a quasi-likelihood scale from this statistic.
    scale: Literal["pearson", "deviance"] | None = None
    solver: Literal["newton", "lbfgs"] = "newton"
    # The nodes along each dimension of the random effects, if not as many as each fit needs.
    quadrature: int | None = None
    # The steps of time that "hac" reaches, if not the default.
    lags: int | None = None
    # The working correlation of GEE.
    correlation: str | None = None
    # Two nested factors get quadrature, and not Laplace's approximation.
    nested: bool = False
    # Also find profile-likelihood intervals at this confidence level.
    profile: float | None = None
    small_sample: bool = True
    # The log-likelihood keeps Firth's penalty, for a ratio test.
    penalised: bool = False
    # Work that a refit can do without: likelihood ratios of coefficients, and a dispersion design's degrees of freedom.
    limits: bool = True
    freedom: bool = True
    # The batch's contrasts are one hypothesis. They are uncorrelated under the model, with variances of 1 or 0.
    joint: bool = False

    @property
    def has_likelihood(self) -> bool:
        """Neither a quasi-likelihood nor a pseudo-likelihood is a probability of the data."""
        return not (self.scale or self.sampling or self.correlation)
