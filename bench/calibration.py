"""How often each default test rejects a true null, and each default interval misses the truth, by simulation.

python bench/calibration.py [--replicates 2000] [--only TEXT] [--families poisson,negbin] [--seed 0]

Every cell is a sweep with a test or a method, and a percentage whose nominal value is 5. It exits with 1 if one is
over 7.5 by more than twice its Monte Carlo error.
"""

import argparse
import warnings
import zlib
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special, stats
from trials import ALPHA, Rate, Trial, negbin, normal_scores, rows_of

import jaxcount as jc

FAMILIES = ("poisson", "quasipoisson", "negbin", "genpoisson", "zip", "zinb", "hurdle_negbin", "binomial", "ordinal")
MOST, SIZES = 7.5, [30, 100, 500]
SITE_SD = "sd(Intercept | site)"
PLAIN = ("poisson", "negbin", "binomial")


def coefficient(term, part="count", **options):
    return lambda fits: rows_of(fits.tidy(**options), term, part)


def joint(term, method="wald"):
    return lambda fits: rows_of(fits.term_tests(method=method), term)


def unequal_sites(sites, rows, spread=0.6):
    sizes = np.exp(spread * stats.norm.ppf((np.arange(sites) + 0.5) / sites))
    return rows * sizes / sizes.mean()


def small_trial(trial, n, effect=0.0, **options):
    columns = {"arm": np.arange(n) % 2, "x": normal_scores(n)}
    return trial.fixed("y ~ arm + x", columns, 1.4 + effect * (columns["arm"] - 0.5) + 0.3 * columns["x"], **options)


def slope(trial, n, interval="wald", **options):
    trial = trial.fewer(5) if interval == "bootstrap" else trial
    return small_trial(trial, n, 0.5, **options).misses(coefficient("arm", interval=interval, replicates=199), 0.5)


def few_events(trial, events, covariate, **options):
    x = np.arange(200) % 2 if covariate == "arm" else normal_scores(200)

    def generate(rng):
        # A hurdle's events are its positive rows, which the mean does not decide.
        if trial.family == "hurdle_negbin":
            return {"x": x, "y": trial.draw(rng, np.ones(200)) * (rng.random(200) < events / 150)}
        return {"x": x, "y": trial.draw(rng, np.full(200, np.log(events / 200)))}

    return trial.design("y ~ x", generate, **options).rejects(coefficient("x"))


def zero_part(trial, n):
    if trial.family in ("zip", "zinb", "hurdle_negbin"):
        return small_trial(trial, n, zero="~ arm").rejects(coefficient("arm", "zero"))
    return None


def alpha(trial, n):
    if trial.family in ("negbin", "zinb", "hurdle_negbin"):
        return small_trial(trial, n).misses(coefficient("alpha", "dispersion"), ALPHA)
    return None


def rare_exposure(trial, **options):
    return trial.fixed("y ~ x", {"x": 1 * (np.arange(60) < 6)}, np.full(60, 1.1), **options).rejects(coefficient("x"))


def sampling_weights(trial, level=0.0):
    columns = {"x": normal_scores(80), "w": np.exp(np.random.default_rng(0).normal(size=80))}
    return trial.fixed("y ~ x", columns, np.full(80, level), sampling_weights="w").rejects(coefficient("x"))


def in_sites(trial, formula, sites, sd, slopes, arms, level, rows=15, **options):
    """Sites of unequal sizes, whose levels and whose slopes for x differ."""
    site = np.repeat(np.arange(sites), np.maximum(2, np.round(unequal_sites(sites, rows))).astype(int))
    columns = {"site": site, "arm": site % arms, "x": normal_scores(len(site)), "t": np.arange(len(site))}

    def eta(rng):
        levels, own = rng.normal(size=(2, sites))[:, site]
        return level + sd * levels + slopes * own * columns["x"]

    return trial.fixed(formula, columns, eta, **options)


def cluster_trial(trial, clusters, formula, arms=2, level=0.7, **options):
    return in_sites(trial, formula, clusters, 0.3, 0.1, arms, level, cluster="site", **options)


def clustered(trial, clusters, term="arm", level=0.7, **options):
    return cluster_trial(trial, clusters, "y ~ arm + x", level=level, **options).rejects(coefficient(term))


def dwarfed(trial):
    site = np.repeat(np.arange(21), [300] + [10] * 20)
    columns = {"site": site, "arm": site % 2}
    design = trial.fixed("y ~ arm", columns, lambda rng: rng.normal(0.7, 0.3, 21)[site], cluster="site")
    return design.rejects(coefficient("arm"))


def site_trial(trial, sites, sd=0.3, formula="y ~ arm + x + (1 | site)", arms=2, level=0.7, slopes=0.0, rows=15):
    """With random effects, fitted as they were drawn."""
    return in_sites(trial.fewer(1 if trial.family in PLAIN else 4), formula, sites, sd, slopes, arms, level, rows)


def random_effects(trial, check, **design):
    if trial.family == "quasipoisson" or ("slopes" in design and trial.family not in ("poisson", "negbin")):
        return None
    return check(site_trial(trial, **design))


def rejected_in(term, method=None):
    return lambda design: design.rejects(joint(term, method) if method else coefficient(term))


def sd_missed(design, interval="wald"):
    """An SD of 0 has no interval."""
    return design.misses(coefficient(SITE_SD, "random", interval=interval), 0.5)


def site_bootstrap(trial, term, part, truth):
    if trial.family == "poisson":
        method = coefficient(term, part, interval="bootstrap", replicates=199)
        return site_trial(trial.fewer(5), 8, 0.5).misses(method, truth)
    return None


def sd_tested(trial, sites):
    if trial.family in PLAIN:
        models, columns = {"plain": "y ~ 1", "mixed": "y ~ (1 | site)"}, {"site": np.arange(15 * sites) % sites}
        return trial.fixed(models, columns, np.full(15 * sites, 0.7)).rejects(lambda fits: jc.lr_test(*fits.values()))
    return None


def interrupted_series(trial, term, n=100, correlation=0.5, level=4.0, check=None):
    """The counts' own correlation at a lag of one is about this."""
    t, mean = np.arange(n), np.exp(level)
    root = np.linalg.cholesky(correlation ** np.abs(t[:, None] - t))
    counts = stats.poisson(mean) if trial.family == "poisson" else stats.nbinom(5, 5 / (5 + mean))

    def generate(rng):
        normal = root @ rng.normal(size=n)
        plain = trial.family in ("poisson", "quasipoisson", "negbin")
        y = counts.ppf(special.ndtr(normal)) if plain else trial.draw(rng, 1 + normal)
        return {"y": y, "t": t, "after": 1 * (t >= n // 2), "since": np.maximum(t - n // 2, 0)}

    formula = "y ~ t + after + since" if check is None else "y ~ after + ns(t, 2)"
    return (check or rejected_in(term))(trial.design(formula, generate, cov="hac", time="t"))


def gee(trial, **design):
    return clustered(trial, time="t", **design) if trial.family in PLAIN else None


def strata(trial, count, level=1.0, crossed=False, clusters=0, **options):
    """Of 4 rows. With a sandwich, Poisson fits get overdispersed counts."""
    if trial.family not in ("poisson", "quasipoisson"):
        return None
    row = np.arange(4 * count)
    columns = {"stratum": row // 4, "visit": row % 4, "x": normal_scores(len(row)), "site": row // 4 % max(clusters, 1)}

    def generate(rng):
        eta = rng.normal(level, 0.5, count)[row // 4] + 0.3 * columns["x"]
        overdispersed = options and trial.family == "poisson"
        return columns | {"y": negbin(rng, np.exp(eta)) if overdispersed else trial.draw(rng, eta)}

    design = trial.design("y ~ x", generate, absorb=["stratum", "visit"][: 1 + crossed], **options)
    return design.misses(coefficient("x"), 0.3)


def firth(trial, check):
    return check(trial, penalty="firth") if trial.family in PLAIN else None


def pooled_curve(trial, cities, sd):
    if trial.family != "poisson":
        return None
    x = normal_scores(100 * cities)
    city = np.minimum((np.linspace(0, 1, len(x)) ** 0.6 * cities).astype(int), cities - 1)

    def eta(rng):
        slopes, bends = rng.normal(0, sd, (2, cities))[:, city]
        return 2 + (0.2 + slopes) * x + bends * x**2 / 2

    design = trial.fewer(4).fixed("y ~ ns(x, 2)", {"x": x, "city": city}, eta, by="city")
    return design.misses(lambda fits: fits.curve("x", reference=0, at=1, pool=True), np.exp(0.2))


def site_flags(trial, sites, rows=20, sd=0.0, level=0.7, overdispersed=False):
    """Whether any site is flagged."""
    if trial.family == "ordinal" or (overdispersed and trial.family != "poisson"):
        return None
    site = np.repeat(np.arange(sites), np.ceil(unequal_sites(sites, rows, 0.8)).astype(int) if rows > 1 else 1)
    x = normal_scores(len(site))

    def generate(rng):
        eta = 0.4 * x + rng.normal(level, sd, sites)[site]
        return {"site": site, "x": x, "y": negbin(rng, np.exp(eta)) if overdispersed else trial.draw(rng, eta)}

    def none_flagged(fits):
        return (~fits.observed_expected("site").groupby("replicate").flagged.any()).reset_index(name="p_value")

    return trial.fewer(2).design("y ~ x", generate).rejects(none_flagged)


def clustered_contrast(trial):
    design = cluster_trial(trial, 9, "y ~ C(arm)", arms=3)
    return design.rejects(lambda fits: fits.contrast({"C(arm)[T.2]": 1, "C(arm)[T.1]": -1}))


def clustered_term(trial, clusters):
    return cluster_trial(trial, clusters, "y ~ C(arm)", arms=3).rejects(joint("C(arm)"))


def clustered_bootstrap(trial):
    return cluster_trial(trial.fewer(5), 10, "y ~ arm").misses(coefficient("arm", interval="bootstrap", replicates=199))


def term(trial, n, method, level=1.4, levels=4):
    if method == "wald" or trial.family != "quasipoisson":
        return trial.fixed("y ~ C(g)", {"g": np.arange(n) % levels}, np.full(n, level)).rejects(joint("C(g)", method))
    return None


def many_levels(trial, method):
    return term(trial.fewer(1 if trial.family in ("poisson", "quasipoisson", "binomial") else 4), 150, method, 0.4, 30)


def beside_strata(trial, rows, method):
    """A slope beside an intercept for each of 20 strata. A binomial row is one trial."""
    if method == "lr" and trial.family == "quasipoisson":
        return None
    n, binary = 20 * rows, trial.family == "binomial"
    columns = {"x": normal_scores(n), "g": np.arange(n) % 20}

    def generate(rng):
        return columns | {"y": rng.binomial(1, 0.5, n) if binary else trial.draw(rng, np.full(n, 1.2))}

    design = trial.fewer(4).design("y ~ x + C(g)", generate, **({"trials": 1} if binary else {}))
    return design.rejects(coefficient("x") if method == "wald" else joint("x", method))


def marginal_effect(trial, n):
    """Each replicate has its own rows, drawn from the population."""

    def generate(rng):
        return {"x": (x := rng.uniform(-1.5, 1.5, n)), "y": trial.draw(rng, 1 + 0.8 * x)}

    population = np.linspace(-1.5, 1.5, 3001)
    truth = np.gradient(trial.mean(1 + 0.8 * population), population).mean()
    return trial.design("y ~ x", generate).misses(jc.Fits.marginal_effects, truth)


def predicted_mean(trial, n):
    return small_trial(trial, n).misses(lambda fits: fits.predictions({"arm": [1], "x": [1.0]}), trial.mean(1.7))


def new_count(trial, n):
    if trial.family == "quasipoisson":
        return None
    design = small_trial(trial, n)

    def generate(rng):
        return design.generate(rng) | {"new": trial.draw(rng, np.array([2.0]))[0]}

    def less_the_count(fits, data):
        ends, new = fits.predictions({"arm": [1], "x": [2.0]}, "outcome"), data.new.to_numpy()[::n]
        return ends.assign(estimate=0, conf_low=ends.low - new, conf_high=ends.high - new)

    return replace(design, generate=generate).misses_with_data(less_the_count)


def pooled(trial, sites, per_arm, level, sd, middle=0.5, large=1, **options):
    """The first site is ``large`` times the size of the others."""
    site = np.repeat(np.arange(sites), 2 * per_arm * np.r_[large, [1] * (sites - 1)])
    arm = np.arange(len(site)) % 2

    def eta(rng):
        levels, effects = rng.normal(size=(2, sites))[:, site]
        return level + 0.3 * levels + 0.5 * arm + (arm - middle) * sd * effects

    design = trial.fewer(max(sites * per_arm // 1000, 2)).fixed("y ~ arm", {"site": site, "arm": arm}, eta, by="site")
    return design.misses(lambda fits: rows_of(fits.pool(term="arm", **options), "arm"), 0.5)


def matched_sets(trial, size, formula):
    """1,000 groups of a few subjects, each with one trial."""
    if trial.family != "binomial":
        return None
    row = np.arange(1000 * size)
    columns = {"site": row // size, "arm": row % 2, "sex": row // 2 % 2}

    def generate(rng):
        eta = rng.normal(-0.5, 0.5, 1000)[row // size] + 1.1 * columns["arm"]
        return columns | {"y": rng.binomial(1, special.expit(eta + 0.5 * columns["sex"] * ("sex" in formula)))}

    return trial.fewer(5).design(formula, generate, by="site", trials=1).misses(lambda fits: fits.pool(term="arm"), 1.1)


def chosen(trial, n, every=2, alphas=None):
    families, arm = ["poisson", "negbin", "genpoisson", "zip", "zinb"], 1 * (np.arange(n) % every == 0)
    if trial.family not in families or (alphas and trial.family != "negbin"):
        return None

    def generate(rng):
        y = negbin(rng, np.full(n, 5.0), np.array(alphas)[arm]) if alphas else trial.draw(rng, np.full(n, 1.4))
        return {"arm": arm, "y": y}

    design = trial.fewer(2).design("y ~ arm", generate, family=families)
    return design.rejects(lambda fits: rows_of(fits.best().tidy(), "arm"))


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
                {"sites": 9, "arms": 3, "formula": "y ~ C(arm) + (1 | site)"},
            ),
            (
                "8 sites, random slope",
                rejected_in("x"),
                {"sites": 8, "slopes": 0.2, "formula": "y ~ arm + x + (1 + x | site)"},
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
    **{
        f"time series, {n} points, correlation {rho}, {term}": partial(
            interrupted_series, term=term, n=n, correlation=rho
        )
        for n, rho in ((100, 0.8), (200, 0.9))
        for term in ("after", "since")
    },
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
    **{
        f"term test, {m}, 10 levels, 15 events": partial(term, n=100, method=m, level=-1.9, levels=10)
        for m in ("wald", "lr")
    },
    **{f"term test, {m}, 30 levels of 5 rows": partial(many_levels, method=m) for m in ("wald", "lr")},
    **{
        f"slope, {m}, beside 20 strata of {k}": partial(beside_strata, rows=k, method=m)
        for m in ("wald", "lr")
        for k in (2, 4)
    },
    **{f"marginal effect, {n} rows": partial(marginal_effect, n=n) for n in (30, 200)},
    **{f"predicted mean, {n} rows": partial(predicted_mean, n=n) for n in (20, 100)},
    **{f"new count, {n} rows": partial(new_count, n=n) for n in (12, 40)},
    **{f"pool, {k} unlike sites": partial(pooled, sites=k, per_arm=30, level=1, sd=0.3) for k in (3, 10, 100)},
    "pool, 100 sites, unlike in one arm": partial(pooled, sites=100, per_arm=30, level=1, sd=0.3, middle=0),
    "pool, 30 sparse sites": partial(pooled, sites=30, per_arm=30, level=-3, sd=0),
    "pool, 1,000 sparse unlike sites": partial(pooled, sites=1000, per_arm=5, level=-1.5, sd=0.4),
    "pool, 40 sites, a row per arm": partial(pooled, sites=40, per_arm=1, level=1.5, sd=0),
    "pool, 11 sites, one 30 times the size": partial(pooled, sites=11, per_arm=15, level=1, sd=0.12, large=30),
    "pool, 1,000 sets of 4": partial(matched_sets, size=4, formula="y ~ arm"),
    "pool, 1,000 sets of 8, with a covariate": partial(matched_sets, size=8, formula="y ~ arm + sex"),
    "pool, one effect, 5 sites": partial(pooled, sites=5, per_arm=4, level=1, sd=0, cluster_sites=False),
    "pool, random, 5 unlike sites": partial(pooled, sites=5, per_arm=30, level=1, sd=0.3, method="random"),
    **{f"best(), {n} rows": partial(chosen, n=n) for n in (20, 100, 300)},
    "best(), unequal alphas and arms": partial(chosen, n=300, every=3, alphas=(0.3, 0.9)),
    "best(), slightly unequal alphas": partial(chosen, n=300, alphas=(0.3, 0.6)),
}


def three_covariates(rng, n):
    x, u, v = rng.normal(size=(3, n))
    mean = np.exp(0.3 + 0.5 * x)
    outcomes = {
        "y": rng.poisson(mean),
        "wide": negbin(rng, mean),
        "grade": np.digitize(rng.logistic(np.log(mean)), [-0.7, 0.3, 1.3]),
        # The two covariates are alike, so neither one's model is closer to the truth.
        "both": rng.poisson(np.exp(0.3 + 0.3 * x + 0.3 * u)),
    }
    return {"x": x, "u": u, "v": v} | outcomes


def model(formula, family="poisson"):
    return jc.Model(formula, family=family)


POISSON, NEGBIN = model("y ~ x"), model("wide ~ x", "negbin")
# Each test of one model against another, with the models that it takes.
MODEL_TESTS = {
    "LR, two more terms (negbin)": (jc.lr_test, NEGBIN, model("wide ~ x + u + v", "negbin")),
    "LR, poisson in genpoisson": (jc.lr_test, POISSON, model("y ~ x", "genpoisson")),
    "LR mixture, poisson in negbin": (jc.lr_test, POISSON, model("y ~ x", "negbin")),
    "LR mixture, poisson in zip": (jc.lr_test, POISSON, model("y ~ x", "zip")),
    "LR mixture, negbin in zinb": (jc.lr_test, NEGBIN, model("wide ~ x", "zinb")),
    "LR bootstrap, poisson in zip with a zero slope": (
        partial(jc.lr_test, replicates=39),
        POISSON,
        model("y ~ x | x", "zip"),
    ),
    **{
        f"dispersion, {method}, {form}": (lambda fits, own=(method, form): jc.dispersion_test(fits, *own), POISSON)
        for method in ("dean", "cameron_trivedi")
        for form in ("nb2", "nb1")
    },
    "van den Broek": (jc.zero_inflation_test, POISSON),
    "proportional odds": (
        lambda fits: jc.proportional_odds_test(fits).query("term == 'all'"),
        model("grade ~ x + u", "ordinal"),
    ),
    "Ljung-Box, 10 lags": (lambda fits: fits.autocorrelation().query("lag == 10"), POISSON),
    "Vuong, two equally wrong models": (jc.vuong_test, model("both ~ x"), model("both ~ u")),
}


def model_test(test, *models, replicates, seed):
    study = jc.sweep(
        three_covariates,
        {f"model {number}": own for number, own in enumerate(models)},
        grid={"n": SIZES},
        replicates=replicates,
        seed=seed,
        tests={"test": lambda fits: test(*fits.values())},
        progress=False,
    )
    return [Rate(share, replicates) for share in study.tests().rejection_rate]


def print_row(name, found):
    """It gives whether every cell is in range."""
    rates = [np.nan if own is None else 100 * own.share for own in found]
    limits = [np.inf if own is None else MOST + 2 * np.sqrt(MOST * (100 - MOST) / own.replicates) for own in found]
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

    def seed(*names):
        return zlib.crc32(repr((args.seed, *names)).encode())

    print_header(args.families)
    for name, check in BY_FAMILY.items():
        if any(text in name for text in args.only):
            sound.append(print_row(name, [check(Trial(f, args.replicates, seed(name, f))) for f in args.families]))
    if any(text in "model tests" for text in args.only):
        print_header([f"{n} rows" for n in SIZES])
        for name, own in MODEL_TESTS.items():
            replicates = args.replicates // (4 if "bootstrap" in name else 1)
            sound.append(print_row(name, model_test(*own, replicates=replicates, seed=seed(name))))
    return int(not all(sound))


if __name__ == "__main__":
    raise SystemExit(main())
