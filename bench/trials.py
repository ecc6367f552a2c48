"""Simulated trials of each family, and how often a test rejects or an interval misses in a sweep of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import jaxcount as jc

ALPHA, ZEROS, TRIALS, CUTS = 0.5, 0.25, 10, np.array([0, 1.2, 2.4])


class Rate(NamedTuple):
    share: float
    replicates: int


def negbin(rng, mean, alpha=ALPHA):
    return rng.poisson(mean * rng.gamma(1 / alpha, alpha, mean.shape))


def _genpoisson(rng, mean, ratio=2.0):
    """The total size of a branching process."""
    offspring = 1 - ratio**-0.5
    total = alive = rng.poisson(mean * (1 - offspring))
    while alive.any():
        alive = rng.poisson(offspring * alive)
        total = total + alive
    return total


def _positive(rng, mean):
    size, chance = 1 / ALPHA, 1 / (1 + ALPHA * mean)
    return stats.nbinom.ppf(rng.uniform(chance**size, 1), size, chance).clip(1).astype(int)


def normal_scores(n):
    """In an order that is unrelated to the arms."""
    return np.random.default_rng(n).permutation(stats.norm.ppf((np.arange(n) + 0.5) / n))


def rows_of(table, term, part="count"):
    return table[(table.term == term) & (table.get("part", part) == part)]


@dataclass(frozen=True)
class Trial:
    """One family's data. ``eta`` is about the log of the mean."""

    family: str
    replicates: int
    seed: int

    def draw(self, rng, eta):
        mean, kept = np.exp(eta), rng.random(np.shape(eta)) > ZEROS
        return {
            "poisson": lambda: rng.poisson(mean),
            "quasipoisson": lambda: _genpoisson(rng, mean),
            "negbin": lambda: negbin(rng, mean),
            "genpoisson": lambda: _genpoisson(rng, mean),
            "zip": lambda: kept * rng.poisson(mean),
            "zinb": lambda: kept * negbin(rng, mean),
            "hurdle_negbin": lambda: kept * _positive(rng, mean),
            "binomial": lambda: rng.binomial(TRIALS, special.expit(eta - np.log(TRIALS))),
            "ordinal": lambda: np.digitize(rng.logistic(eta), CUTS),
        }[self.family]()

    def mean(self, eta):
        if self.family == "ordinal":
            return special.expit(np.asarray(eta)[..., None] - CUTS).sum(axis=-1)
        if self.family == "binomial":
            return TRIALS * special.expit(eta - np.log(TRIALS))
        positive = 1 - (1 + ALPHA * np.exp(eta)) ** (-1 / ALPHA) if self.family == "hurdle_negbin" else 1
        return np.exp(eta) / positive * (1 - ZEROS * (self.family in ("zip", "zinb", "hurdle_negbin")))

    def fewer(self, times):
        return replace(self, replicates=max(self.replicates // times, 1))

    def design(self, models, generate, **options):
        """``generate(rng)`` gives one replicate's columns."""
        options = {"family": self.family} | ({"trials": TRIALS} if self.family == "binomial" else {}) | options
        return Design(self, models, generate, options)

    def fixed(self, models, columns, eta, **options):
        """The same covariates in every replicate. ``eta`` may be a function of the random generator."""
        return self.design(
            models, lambda rng: columns | {"y": self.draw(rng, eta(rng) if callable(eta) else eta)}, **options
        )


@dataclass(frozen=True)
class Design:
    """A function of the fits gets those of the only model, or else the dict of all."""

    trial: Trial
    models: str | dict
    generate: Callable
    options: dict = field(default_factory=dict)

    def _sweep(self, kind, function):
        def check(fits, data):
            return function(fits if len(fits) > 1 else next(iter(fits.values())), data)

        size = {"replicates": self.trial.replicates, "seed": self.trial.seed, "progress": False}
        return jc.sweep(self.generate, self.models, **{kind: {"check": check}}, **size, **self.options)

    def rejects(self, test):
        """The test gives a row for each replicate."""
        return Rate(
            self._sweep("tests", lambda fits, _: test(fits)).tests().rejection_rate.item(), self.trial.replicates
        )

    def misses(self, method, truth=0.0):
        return self.misses_with_data(lambda fits, _: method(fits), truth)

    def misses_with_data(self, method, truth=0.0):
        """Unlike in a study's coverage, a fit with no interval makes no error. With hardly any, this is None."""
        table = self._sweep("methods", method).estimates()
        if table.conf_low.isna().mean() > 0.9:
            return None
        return Rate(((table.conf_low > truth) | (table.conf_high < truth)).mean(), len(table))
