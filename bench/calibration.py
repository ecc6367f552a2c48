"""How often each default test rejects a true null, and each default interval misses the truth, by simulation.

python bench/calibration.py [--replicates 2000] [--only TEXT] [--families poisson,negbin] [--seed 0]

Every cell is a percentage whose nominal value is 5. It exits with 1 if one is over 7.5 by more than twice its Monte
Carlo error.
"""

import argparse
import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

import jaxcount as jc

FAMILIES = ("poisson", "quasipoisson", "negbin", "genpoisson", "zip", "zinb", "hurdle_negbin", "binomial", "ordinal")
MOST, ALPHA, ZEROS, TRIALS, CUTS = 7.5, 0.5, 0.25, 10, np.array([0, 1.2, 2.4])
SITE_SD = "sd(Intercept | site)"


class Trial:
    """Replicates of one family's data. ``eta`` is about the log of the mean."""

    def __init__(self, family, replicates, rng):
        self.family, self.replicates, self.rng = family, replicates, rng

    def _negbin(self, mean, alpha=ALPHA):
        return self.rng.poisson(mean * self.rng.gamma(1 / alpha, alpha, mean.shape))

    def _genpoisson(self, mean, ratio=2.0):
        """The total size of a branching process."""
        offspring = 1 - ratio**-0.5
        total = alive = self.rng.poisson(mean * (1 - offspring))
        while alive.any():
            alive = self.rng.poisson(offspring * alive)
            total = total + alive
        return total

    def draw(self, eta):
        rng, eta = self.rng, np.broadcast_to(eta, (self.replicates, np.shape(eta)[-1]))
        mean, kept = np.exp(eta), rng.random(eta.shape) > ZEROS
        if self.family == "hurdle_negbin":
            size, chance = 1 / ALPHA, 1 / (1 + ALPHA * mean)
            return kept * stats.nbinom.ppf(rng.uniform(chance**size, 1), size, chance).clip(1).astype(int)
        return {
            "poisson": lambda: rng.poisson(mean),
            "quasipoisson": lambda: self._genpoisson(mean),
            "negbin": lambda: self._negbin(mean),
            "genpoisson": lambda: self._genpoisson(mean),
            "zip": lambda: kept * rng.poisson(mean),
            "zinb": lambda: kept * self._negbin(mean),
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

    def fit(self, formula, y, columns, **options):
        table = pd.concat([pd.DataFrame(columns), pd.DataFrame(y.T).add_prefix("y")], axis=1)
        options = {"family": self.family} | ({"trials": TRIALS} if self.family == "binomial" else {}) | options
        return jc.fit_many(formula, table, outcomes="y*", **options)

    def fewer(self, times):
        return Trial(self.family, self.replicates // times, self.rng)


def normal_scores(n):
    """In an order that is unrelated to the arms."""
    return np.random.default_rng(n).permutation(stats.norm.ppf((np.arange(n) + 0.5) / n))


def rows_of(table, term, part="count"):
    return table[(table.term == term) & (table.get("part", part) == part)]


def rejects(table):
    return table.p_value.to_numpy() <= 0.05


def misses(table, truth=0.0):
    return ((table.conf_low > truth) | (table.conf_high < truth)).to_numpy()


def small_trial(trial, n, effect=0.0, **options):
    columns = {"arm": np.arange(n) % 2, "x": normal_scores(n)}
    y = trial.draw(1.4 + effect * (columns["arm"] - 0.5) + 0.3 * columns["x"])
    return trial.fit("~ arm + x", y, columns, **options)


def slope(trial, n, interval="wald", **options):
    trial = trial.fewer(5) if interval == "bootstrap" else trial
    table = small_trial(trial, n, 0.5, **options).tidy(interval=interval, replicates=199)
    return misses(rows_of(table, "arm"), 0.5)


def few_events(trial, events, covariate, **options):
    x = np.arange(200) % 2 if covariate == "arm" else normal_scores(200)
    # A hurdle's events are its positive rows, which the mean does not decide.
    y = trial.draw(np.full(200, np.log(events / 200))) if trial.family != "hurdle_negbin" else trial.draw(np.ones(200))
    y = y * (trial.rng.random(y.shape) < events / 150) if trial.family == "hurdle_negbin" else y
    return rejects(rows_of(trial.fit("~ x", y, {"x": x}, **options).tidy(), "x"))


def zero_part(trial, n):
    if trial.family in ("zip", "zinb", "hurdle_negbin"):
        return rejects(rows_of(small_trial(trial, n, zero="~ arm").tidy(), "arm", "zero"))
    return None


def alpha(trial, n):
    if trial.family in ("negbin", "zinb", "hurdle_negbin"):
        return misses(rows_of(small_trial(trial, n).tidy(), "alpha", "dispersion"), ALPHA)
    return None


def rare_exposure(trial, **options):
    y = trial.draw(np.full(60, 1.1))
    return rejects(rows_of(trial.fit("~ x", y, {"x": 1 * (np.arange(60) < 6)}, **options).tidy(), "x"))


def sampling_weights(trial, level=0.0):
    columns = {"x": normal_scores(80), "w": np.exp(np.random.default_rng(0).normal(size=80))}
    return rejects(rows_of(trial.fit("~ x", trial.draw(np.full(80, level)), columns, sampling_weights="w").tidy(), "x"))


def cluster_trial(trial, clusters, formula, arms=2, level=0.7, **options):
    """Sites of unequal sizes, whose levels and whose slopes for x differ."""
    sizes = np.exp(0.6 * stats.norm.ppf((np.arange(clusters) + 0.5) / clusters))
    site = np.repeat(np.arange(clusters), np.maximum(2, np.round(15 * sizes / sizes.mean())).astype(int))
    columns = {"site": site, "arm": site % arms, "x": normal_scores(len(site))}
    levels, slopes = trial.rng.normal(size=(2, trial.replicates, clusters))[..., site]
    y, options = trial.draw(level + 0.3 * levels + 0.1 * slopes * columns["x"]), options and options | {"time": "t"}
    return trial.fit(formula, y, columns | {"t": np.arange(len(site))}, cluster="site", **options)


def clustered(trial, clusters, term="arm", level=0.7):
    return rejects(rows_of(cluster_trial(trial, clusters, "~ arm + x", level=level).tidy(), term))


def dwarfed(trial):
    site = np.repeat(np.arange(21), [300] + [10] * 20)
    y = trial.draw(0.7 + 0.3 * trial.rng.normal(size=(trial.replicates, 21))[:, site])
    return rejects(rows_of(trial.fit("~ arm", y, {"site": site, "arm": site % 2}, cluster="site").tidy(), "arm"))


def site_trial(trial, sites, sd=0.3, formula="~ arm + x + (1 | site)", arms=2, level=0.7, slopes=0.0, rows=15):
    """Sites of unequal sizes with random effects, fitted as they were drawn."""
    trial = trial.fewer(1 if trial.family in ("poisson", "negbin", "binomial") else 4)
    sizes = np.exp(0.6 * stats.norm.ppf((np.arange(sites) + 0.5) / sites))
    site = np.repeat(np.arange(sites), np.maximum(2, np.round(rows * sizes / sizes.mean())).astype(int))
    columns = {"site": site, "arm": site % arms, "x": normal_scores(len(site))}
    levels, own = trial.rng.normal(size=(2, trial.replicates, sites))[..., site]
    return trial.fit(formula, trial.draw(level + sd * levels + slopes * own * columns["x"]), columns)


def random_effects(trial, check, **design):
    if trial.family == "quasipoisson" or ("slopes" in design and trial.family not in ("poisson", "negbin")):
        return None
    return check(site_trial(trial, **design))


def rejected_in(term, method=None):
    return lambda fits: rejects(rows_of(fits.term_tests(method=method) if method else fits.tidy(), term))


def sd_missed(fits, interval="wald"):
    """An SD of 0 has no interval."""
    return misses(rows_of(fits.tidy(interval=interval), SITE_SD, "random"), 0.5)


def site_bootstrap(trial, term, part, truth):
    if trial.family == "poisson":
        table = site_trial(trial.fewer(5), 8, 0.5).tidy(interval="bootstrap", replicates=199)
        return misses(rows_of(table, term, part), truth)
    return None


def sd_tested(trial, sites):
    if trial.family in ("poisson", "negbin", "binomial"):
        y, columns = trial.draw(np.full(15 * sites, 0.7)), {"site": np.arange(15 * sites) % sites}
        return rejects(jc.lr_test(*(trial.fit(formula, y, columns) for formula in ("~ 1", "~ (1 | site)"))))
    return None


def interrupted_series(trial, term, n=100, correlation=0.5, level=4.0, check=None):
    """The counts' own correlation at a lag of one is about this."""
    t = np.arange(n)
    normal = trial.rng.normal(size=(trial.replicates, n)) @ np.linalg.cholesky(correlation ** np.abs(t[:, None] - t)).T
    mean, chance = np.exp(level), special.ndtr(normal)
    y = stats.poisson.ppf(chance, mean) if trial.family == "poisson" else stats.nbinom.ppf(chance, 5, 5 / (5 + mean))
    if trial.family not in ("poisson", "quasipoisson", "negbin"):
        y = trial.draw(1 + normal)
    columns = {"t": t, "after": 1 * (t >= n // 2), "since": np.maximum(t - n // 2, 0)}
    formula = "~ t + after + since" if check is None else "~ after + ns(t, 2)"
    return (check or rejected_in(term))(trial.fit(formula, y, columns, cov="hac", time="t"))


def gee(trial, clusters, correlation, term="arm", level=0.7):
    if trial.family in ("poisson", "negbin", "binomial"):
        return rejects(
            rows_of(cluster_trial(trial, clusters, "~ arm + x", level=level, correlation=correlation).tidy(), term)
        )
    return None


def strata(trial, count, level=1.0, crossed=False, clusters=0, **options):
    """Of 4 rows. With a sandwich, Poisson fits get overdispersed counts."""
    if trial.family not in ("poisson", "quasipoisson"):
        return None
    row = np.arange(4 * count)
    columns = {"stratum": row // 4, "visit": row % 4, "x": normal_scores(len(row)), "site": row // 4 % max(clusters, 1)}
    eta = level + 0.5 * trial.rng.normal(size=(trial.replicates, count))[:, row // 4] + 0.3 * columns["x"]
    y = trial._negbin(np.exp(eta)) if options and trial.family == "poisson" else trial.draw(eta)
    fits = trial.fit("~ x", y, columns, absorb=["stratum", "visit"][: 1 + crossed], **options)
    return misses(fits.tidy(), 0.3)


def firth(trial, check):
    return check(trial, penalty="firth") if trial.family in ("poisson", "negbin", "binomial") else None


def pooled_curve(trial, cities, sd):
    if trial.family != "poisson":
        return None
    trial, x = trial.fewer(4), normal_scores(100 * cities)
    city = np.minimum((np.linspace(0, 1, len(x)) ** 0.6 * cities).astype(int), cities - 1)
    slopes, bends = sd * trial.rng.normal(size=(2, trial.replicates, cities))[..., city]
    fits = trial.fit(
        "~ ns(x, 2)", trial.draw(2 + (0.2 + slopes) * x + bends * x**2 / 2), {"x": x, "city": city}, by="city"
    )
    return misses(fits.curve("x", reference=0, at=1, pool=True), np.exp(0.2))


def site_flags(trial, sites, rows=20, sd=0.0, level=0.7, overdispersed=False):
    """Whether any site is flagged."""
    if trial.family == "ordinal" or (overdispersed and trial.family != "poisson"):
        return None
    sizes = np.exp(0.8 * stats.norm.ppf((np.arange(sites) + 0.5) / sites))
    site = np.repeat(np.arange(sites), np.ceil(rows * sizes / sizes.mean()).astype(int) if rows > 1 else 1)
    columns, trial = {"site": site, "x": normal_scores(len(site))}, trial.fewer(2)
    eta = level + 0.4 * columns["x"] + sd * trial.rng.normal(size=(trial.replicates, sites))[:, site]
    fits = trial.fit("~ x", trial._negbin(np.exp(eta)) if overdispersed else trial.draw(eta), columns)
    return fits.observed_expected("site").groupby("outcome").flagged.any().to_numpy()


def clustered_contrast(trial):
    fits = cluster_trial(trial, 9, "~ C(arm)", arms=3)
    return rejects(fits.contrast({"C(arm)[T.2]": 1, "C(arm)[T.1]": -1}))


def clustered_term(trial, clusters):
    return rejects(rows_of(cluster_trial(trial, clusters, "~ C(arm)", arms=3).term_tests(), "C(arm)"))


def clustered_bootstrap(trial):
    return misses(rows_of(cluster_trial(trial.fewer(5), 10, "~ arm").tidy(interval="bootstrap", replicates=199), "arm"))


def term(trial, n, method, level=1.4):
    if method == "wald" or trial.family != "quasipoisson":
        fits = trial.fit("~ C(g)", trial.draw(np.full(n, level)), {"g": np.arange(n) % 4})
        return rejects(rows_of(fits.term_tests(method=method), "C(g)"))
    return None


def marginal_effect(trial, n):
    """Each replicate has its own rows, drawn from the population."""
    x, population = trial.rng.uniform(-1.5, 1.5, (trial.replicates, n)), np.linspace(-1.5, 1.5, 3001)
    table = {"x": x.ravel(), "y": trial.draw(1 + 0.8 * x).ravel(), "replicate": np.repeat(np.arange(len(x)), n)}
    options = {"trials": TRIALS} if trial.family == "binomial" else {}
    fits = jc.fit_many("y ~ x", table, family=trial.family, by="replicate", **options)
    return misses(fits.marginal_effects(), np.gradient(trial.mean(1 + 0.8 * population), population).mean())


def predicted_mean(trial, n):
    return misses(small_trial(trial, n).predictions({"arm": [1], "x": [1.0]}), trial.mean(1.7))


def new_count(trial, n):
    if trial.family != "quasipoisson":
        ends, y = small_trial(trial, n).predictions({"arm": [1], "x": [2.0]}, "outcome"), trial.draw([2.0])[:, 0]
        return ((y < ends.low) | (y > ends.high)).to_numpy()
    return None


def pooled(trial, sites, per_arm, level, sd, middle=0.5, large=1, **options):
    """The first site is ``large`` times the size of the others."""
    trial = trial.fewer(max(sites * per_arm // 1000, 2))
    site = np.repeat(np.arange(sites), 2 * per_arm * np.r_[large, [1] * (sites - 1)])
    arm, (levels, effects) = np.arange(len(site)) % 2, trial.rng.normal(size=(2, trial.replicates, sites))[..., site]
    y = trial.draw(level + 0.3 * levels + 0.5 * arm + (arm - middle) * sd * effects)
    table = trial.fit("~ arm", y, {"site": site, "arm": arm}, by="site").pool(term="arm", **options)
    return None if table.conf_low.isna().mean() > 0.9 else misses(rows_of(table, "arm"), 0.5)


def matched_sets(trial, size, formula):
    """1,000 groups of a few subjects, each with one trial."""
    if trial.family != "binomial":
        return None
    trial, row = trial.fewer(5), np.arange(1000 * size)
    columns = {"site": row // size, "arm": row % 2, "sex": row // 2 % 2}
    eta = 0.5 * trial.rng.normal(size=(trial.replicates, 1000))[:, columns["site"]] + 1.1 * columns["arm"] - 0.5
    y = trial.rng.binomial(1, special.expit(eta + 0.5 * columns["sex"] * ("sex" in formula)))
    return misses(trial.fit(formula, y, columns, by="site", trials=1).pool(term="arm"), 1.1)


def chosen(trial, n, every=2, alphas=None):
    if trial.family in ("poisson", "negbin", "genpoisson", "zip", "zinb") and (not alphas or trial.family == "negbin"):
        trial, arm = trial.fewer(2), 1 * (np.arange(n) % every == 0)
        y = trial.draw(np.full(n, 1.4))
        y = trial._negbin(np.full(y.shape, 5.0), np.array(alphas)[arm]) if alphas else y
        fits = trial.fit("~ arm", y, {"arm": arm}, family=["poisson", "negbin", "genpoisson", "zip", "zinb"])
        return rejects(rows_of(fits.best().tidy(), "arm"))
    return None


BY_FAMILY = {
    **{f"slope, {n} rows": partial(slope, n=n) for n in (10, 20, 40, 200)},
    **{f"two arms, {k} events": partial(few_events, events=k, covariate="arm") for k in (4, 10, 30)},
    "slope, 8 events": partial(few_events, events=8, covariate="x"),
    **{f"zero part, {n} rows": partial(zero_part, n=n) for n in (40, 200)},
    **{f"alpha, {n} rows": partial(alpha, n=n) for n in (20, 200)},
    "profile interval, 20 rows": partial(slope, n=20, interval="profile"),
    "bootstrap interval, 20 rows": partial(slope, n=20, interval="bootstrap"),
    **{f"sandwich, {n} rows": partial(slope, n=n, cov="sandwich") for n in (12, 40)},
    "sandwich, 6 of 60 exposed": partial(rare_exposure, cov="sandwich"),
    "sandwich, 8 events": partial(few_events, events=8, covariate="x", cov="sandwich"),
    "sampling weights, 80 rows": sampling_weights,
    "sampling weights, 7 events": partial(sampling_weights, level=-2.5),
    **{f"{k} clusters": partial(clustered, clusters=k) for k in (4, 10, 30)},
    "6 clusters, slope within them": partial(clustered, clusters=6, term="x"),
    "10 clusters, 7 events": partial(clustered, clusters=10, level=-3.1),
    "21 clusters, one 30 times the size": dwarfed,
    "9 clusters, contrast": clustered_contrast,
    **{f"{k} clusters, term test": partial(clustered_term, clusters=k) for k in (9, 30)},
    **{
        f"random effects, {k} sites, SD {sd}": partial(random_effects, check=rejected_in("arm"), sites=k, sd=sd)
        for k in (6, 8, 16)
        for sd in (0.15, 0.3, 0.6)
    },
    **{
        f"random effects, {name}": partial(random_effects, check=check, **design)
        for name, check, design in (
            ("8 sites, 12 events", rejected_in("arm"), {"sites": 8, "sd": 0.5, "level": -2.4}),
            ("8 sites, likelihood ratio", rejected_in("arm", "lr"), {"sites": 8}),
            (
                "9 sites, term test",
                rejected_in("C(arm)", "wald"),
                {"sites": 9, "arms": 3, "formula": "~ C(arm) + (1 | site)"},
            ),
            (
                "8 sites, random slope",
                rejected_in("x"),
                {"sites": 8, "slopes": 0.2, "formula": "~ arm + x + (1 + x | site)"},
            ),
            ("8 sites, the SD", sd_missed, {"sites": 8, "sd": 0.5}),
            ("100 subjects, the SD", sd_missed, {"sites": 100, "sd": 0.5, "rows": 3}),
            ("8 sites, the SD's profile", partial(sd_missed, interval="profile"), {"sites": 8, "sd": 0.5}),
        )
    },
    "random effects, 8 sites, bootstrap": partial(site_bootstrap, term="arm", part="count", truth=0),
    "random effects, 8 sites, the SD's bootstrap": partial(site_bootstrap, term=SITE_SD, part="random", truth=0.5),
    "random effects, 16 sites, test of the SD": partial(sd_tested, sites=16),
    **{f"time series, 100 points, {term}": partial(interrupted_series, term=term) for term in ("t", "after", "since")},
    "time series, 100 points, correlation 0": partial(interrupted_series, term="after", correlation=0.0),
    "time series, 100 points, correlation 0.8": partial(interrupted_series, term="after", correlation=0.8),
    "time series, 100 points, mean 1": partial(interrupted_series, term="after", level=0.0),
    "time series, 100 points, term test": partial(interrupted_series, term="", check=rejected_in("ns(t, 2)", "wald")),
    **{f"time series, {n} points": partial(interrupted_series, term="after", n=n) for n in (36, 500)},
    **{
        f"GEE, {kind}, {name}": partial(gee, correlation=kind, **design)
        for kind in ("exchangeable", "ar1")
        for name, design in (
            ("15 clusters", {"clusters": 15}),
            ("15 clusters, slope within them", {"clusters": 15, "term": "x"}),
            ("6 clusters", {"clusters": 6}),
            ("15 clusters, 10 events", {"clusters": 15, "level": -3.1}),
        )
    },
    **{f"absorbed, {k} strata of 4": partial(strata, count=k) for k in (5, 100)},
    "absorbed, 100 strata of 4, 30 events": partial(strata, count=100, level=-2.8),
    "absorbed, 20 strata of 4, two factors": partial(strata, count=20, crossed=True),
    **{f"absorbed, {k} strata of 4, sandwich": partial(strata, count=k, cov="sandwich") for k in (5, 100)},
    "absorbed, strata within 10 clusters": partial(strata, count=40, clusters=10, cluster="site"),
    "absorbed, strata across 4 clusters": partial(strata, count=40, cluster="visit"),
    **{f"Firth, {n} rows": partial(firth, check=partial(slope, n=n)) for n in (10, 40)},
    **{
        f"Firth, {k} events": partial(firth, check=partial(few_events, events=k, covariate="arm"))
        for k in (4, 7, 10, 30)
    },
    "Firth, slope, 8 events": partial(firth, check=partial(few_events, events=8, covariate="x")),
    **{
        f"pooled curve, {k} cities, SD {sd}": partial(pooled_curve, cities=k, sd=sd)
        for k in (4, 15)
        for sd in (0.03, 0.1)
    },
    **{f"funnel, {k} sites, SD {sd}": partial(site_flags, sites=k, sd=sd) for k in (10, 50) for sd in (0, 0.3)},
    "funnel, 50 sites, overdispersed": partial(site_flags, sites=50, overdispersed=True),
    "funnel, 50 sites, rare events": partial(site_flags, sites=50, level=-2.5),
    "funnel, 50 sites, a row each": partial(site_flags, sites=50, rows=1, level=2),
    "10 clusters, bootstrap": clustered_bootstrap,
    **{f"term test, {m}, {n} rows": partial(term, n=n, method=m) for m in ("wald", "lr") for n in (20, 100)},
    "term test, wald, 8 events": partial(term, n=100, method="wald", level=-2.5),
    **{f"marginal effect, {n} rows": partial(marginal_effect, n=n) for n in (30, 200)},
    **{f"predicted mean, {n} rows": partial(predicted_mean, n=n) for n in (20, 100)},
    **{f"new count, {n} rows": partial(new_count, n=n) for n in (12, 40)},
    **{f"pool, {k} unlike sites": partial(pooled, sites=k, per_arm=30, level=1, sd=0.3) for k in (3, 10, 100)},
    "pool, 100 sites, unlike in one arm": partial(pooled, sites=100, per_arm=30, level=1, sd=0.3, middle=0),
    "pool, 30 sparse sites": partial(pooled, sites=30, per_arm=30, level=-3, sd=0),
    "pool, 1,000 sparse unlike sites": partial(pooled, sites=1000, per_arm=5, level=-1.5, sd=0.4),
    "pool, 40 sites, a row per arm": partial(pooled, sites=40, per_arm=1, level=1.5, sd=0),
    "pool, 11 sites, one 30 times the size": partial(pooled, sites=11, per_arm=15, level=1, sd=0.12, large=30),
    "pool, 1,000 sets of 4": partial(matched_sets, size=4, formula="~ arm"),
    "pool, 1,000 sets of 8, with a covariate": partial(matched_sets, size=8, formula="~ arm + sex"),
    "pool, one effect, 5 sites": partial(pooled, sites=5, per_arm=4, level=1, sd=0, cluster_sites=False),
    "pool, random, 5 unlike sites": partial(pooled, sites=5, per_arm=30, level=1, sd=0.3, method="random"),
    **{f"best(), {n} rows": partial(chosen, n=n) for n in (20, 100, 300)},
    "best(), unequal alphas and arms": partial(chosen, n=300, every=3, alphas=(0.3, 0.9)),
    "best(), slightly unequal alphas": partial(chosen, n=300, alphas=(0.3, 0.6)),
}


def model_tests(rng, replicates, n):
    """Each test of one model against another, with its table of results."""
    X = np.concatenate([np.ones((replicates, n, 1)), rng.normal(size=(replicates, n, 3))], axis=2)
    small, eta = X[..., :2], 0.3 + 0.5 * X[..., 1]
    y, wide = rng.poisson(np.exp(eta)), rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, eta.shape))

    def fit(y, family, X=small, **options):
        return jc.fit_arrays(y, X[: len(y)], family=family, **options)

    poisson, negbin = fit(y, "poisson"), fit(wide, "negbin")
    yield "LR, two more terms (negbin)", jc.lr_test(negbin, fit(wide, "negbin", X))
    yield "LR, poisson in genpoisson", jc.lr_test(poisson, fit(y, "genpoisson"))
    yield "LR mixture, poisson in negbin", jc.lr_test(poisson, fit(y, "negbin"))
    yield "LR mixture, poisson in zip", jc.lr_test(poisson, fit(y, "zip"))
    yield "LR mixture, negbin in zinb", jc.lr_test(negbin, fit(wide, "zinb"))
    few = y[: replicates // 4]
    larger = fit(few, "zip", Z=small[: len(few)])
    yield "LR bootstrap, poisson in zip with a zero slope", jc.lr_test(fit(few, "poisson"), larger, replicates=39)
    for method in ("dean", "cameron_trivedi"):
        for form in ("nb2", "nb1"):
            yield f"dispersion, {method}, {form}", jc.dispersion_test(poisson, method, form)
    yield "van den Broek", jc.zero_inflation_test(poisson)
    grades = np.digitize(rng.logistic(eta), [-0.7, 0.3, 1.3])
    yield "proportional odds", jc.proportional_odds_test(fit(grades, "ordinal", X[..., 1:3])).query("term == 'all'")
    yield "Ljung-Box, 10 lags", poisson.autocorrelation().query("lag == 10")
    # The two covariates are alike, so neither one's model is closer to the truth.
    both = rng.poisson(np.exp(0.3 + 0.3 * X[..., 1] + 0.3 * X[..., 2]))
    yield "Vuong, two equally wrong models", jc.vuong_test(fit(both, "poisson"), fit(both, "poisson", X[..., [0, 2]]))


def print_row(name, errors):
    """It gives whether every cell is in range."""
    rates = [np.nan if own is None else 100 * np.mean(own) for own in errors]
    limits = [np.inf if own is None else MOST + 2 * np.sqrt(MOST * (100 - MOST) / len(own)) for own in errors]
    cells = ["" if np.isnan(rate) else f"**{rate:.1f}**" if rate > MOST else f"{rate:.1f}" for rate in rates]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return not np.greater(rates, limits).any()


def print_header(names):
    print(f"\n| | {' | '.join(names)} |\n|{'---|' * (len(names) + 1)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument(
        "--only", default=[""], nargs="+", help="rows with one of these texts; 'model tests' is the second table"
    )
    parser.add_argument("--families", type=lambda text: text.split(","), default=FAMILIES)
    parser.add_argument("--seed", type=int, default=0)
    args, sound = parser.parse_args(), []
    warnings.simplefilter("ignore", jc.FitWarning)
    jc.enable_cache()

    def rng(*names):
        return np.random.default_rng([args.seed, zlib.crc32(repr(names).encode())])

    print_header(args.families)
    for name, check in BY_FAMILY.items():
        if any(text in name for text in args.only):
            sound.append(print_row(name, [check(Trial(f, args.replicates, rng(name, f))) for f in args.families]))
    if any(text in "model tests" for text in args.only):
        sizes = (30, 100, 500)
        print_header([f"{n} rows" for n in sizes])
        for found in zip(*(model_tests(rng(n), args.replicates, n) for n in sizes), strict=True):
            sound.append(print_row(found[0][0], [rejects(table) for _, table in found]))
    return int(not all(sound))


if __name__ == "__main__":
    raise SystemExit(main())
