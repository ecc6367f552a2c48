"""Time each interface and kind of data, warm and as far as a table, beside the fastest packaged peer.

    python bench/matrix.py [--only TEXT] [--rounds 1]

A peer is charged only for the fits that the work needs. It prints a Markdown table, and exits with 1 on a miss.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
import peers
import statsmodels.formula.api as smf
from workload import FAMILIES, TRIALS, as_table, lindley, simulate, wrapped

import jaxcount as jc
from jaxcount.families.names import BASES

# Never the fastest on any case here, and slow to run.
SLOWER = {("pscl", "zip"), ("pscl", "zinb"), ("pscl", "hurdle_negbin"), ("statsmodels", "ordinal")}
SLOWER |= {("statsmodels", "hurdle_poisson"), ("gamlss.dist", "zi_genpoisson2")}


class Work(NamedTuple):
    call: Callable
    # The peer's name and its seconds for the same work, and a remark if the answers differ.
    against: Callable


def arrays(family, data, **options):
    return lambda: jc.fit_arrays(family=family, **data, **options)


def table(family, data, **how):
    formula, rows = as_table(data, **how)
    return lambda: jc.fit_many(formula, rows, family=family, by="site")


def outcomes(family, data):
    data["X"] = np.broadcast_to(data["X"][0], data["X"].shape)
    data["y"] = np.random.default_rng(1).poisson(np.exp(data["X"] @ [0.8, 0.3, -0.2, 0.25]))
    formula, rows = as_table({name: values[:1] for name, values in data.items()})
    rows = pd.concat([rows.drop(columns="y"), pd.DataFrame(data["y"].T).add_prefix("y")], axis=1)
    return lambda: jc.fit_many(formula[1:], rows, family=family, outcomes="y*")


def fastest(family, data, variant="logit", ours=None):
    runs = {
        peer: peers.run(peer, family, data, variant) for peer in peers.available(family) if (peer, family) not in SLOWER
    }
    # A peer that fails on every fit may well be quick about it.
    if not (runs := {peer: run for peer, run in runs.items() if not np.isnan(run[1][:, 2]).all()}):
        return "none", np.nan, ""
    peer = min(runs, key=lambda peer: runs[peer][0])
    sound = ours is None or peers.agreement(peers.answers(ours), runs[peer][1])[1]
    return peer, runs[peer][0] * len(data["y"]), "" if sound else "ANSWERS DIFFER"


def batch(family, fits, rows, interface=arrays, options=None, **kind):
    def prepare():
        data, given = simulate(family, fits, rows, **kind), options or {}
        given = given | ({"trials": TRIALS} if family.endswith("binomial") else {})
        call = interface(family, data, **given)
        variant = "nominal" if "nominal" in given else given.get("link", given.get("zero_link", "logit"))
        return Work(lambda: call().tidy(), lambda: fastest(family, data, variant, call()))

    return prepare


@cache
def per_fit(family, rows, truth=None):
    peer, seconds, _ = fastest(family, simulate(family, 200, rows, truth=truth))
    return peer, seconds / 200


def needing(*fits):
    """The peers' time for so many fits of each (family, rows)."""

    def against():
        found = [(*per_fit(*kind), count) for count, *kind in fits]
        return " and ".join(sorted({peer for peer, *_ in found})), sum(each * count for _, each, count in found), ""

    return against


def one_small(family):
    formula, rows = as_table(simulate(family, 1, 200), text=True)
    model = {"poisson": smf.poisson, "negbin": smf.negativebinomial}[family]
    return Work(
        lambda: jc.fit(formula, rows, family=family).tidy(),
        lambda: ("statsmodels' formulas", peers.best_of(lambda: model(formula, rows).fit(disp=0).bse, 30)[0], ""),
    )


def compare():
    formula, rows = as_table(simulate("zinb", 1, 5000))
    # A peer would fit them one at a time, and the Poisson hurdle is not counted.
    fits = [(peers.CORES, family, 5000, "zinb") for family in FAMILIES[:-1]]
    return Work(lambda: jc.compare(formula, rows).summary(), needing(*fits))


def sweep():
    def generate(rng):
        x = rng.normal(size=(3, 1000))
        y = rng.poisson(np.exp(0.8 + [0.3, -0.2, 0.25] @ x) * rng.gamma(2, 0.5, 1000))
        return {"y": y, "a": x[0], "b": x[1], "c": x[2]}

    return Work(
        lambda: jc.sweep(generate, "y ~ a + b + c", family="negbin", replicates=2000).performance(),
        needing((2000, "negbin", 1000)),
    )


def bootstrap(kind):
    fit = jc.fit(*as_table(simulate("zinb", 1, 1000)), family="zinb")
    return Work(lambda: fit.tidy(interval="bootstrap", bootstrap=kind), needing((2000, "zinb", 1000)))


def checks(method, refits):
    data = simulate("negbin", 500, 1000)
    call = table("negbin", data)
    return Work(lambda: getattr(call(), method)(), needing((500 * (1 + refits), "negbin", 1000)))


MAIN = {family: 12 if family == "poisson" else 50 for family in FAMILIES}
OTHERS = {
    **{name: (name, {}) for name in wrapped(BASES) if name not in MAIN},
    "hurdle_poisson, cloglog": ("hurdle_poisson", {"zero_link": "cloglog"}),
    **{name: (name, {}) for name in ("poisson_mixture", "negbin_mixture", "continuation_ratio")},
    **{f"ordinal, {link}": ("ordinal", {"link": link}) for link in ("probit", "cloglog")},
    "ordinal, one nominal term": ("ordinal", {"nominal": 1}),
    "zi_ordinal, probit": ("zi_ordinal", {"link": "probit", "zero_link": "probit"}),
    "a user's own, lindley": ("lindley", {}),
}
SLOW = ("poisson_mixture", "negbin_mixture", *wrapped(["compoisson"]))
TARGETS = {(name, "poisson"): 4 for name in ("15 columns", "60 columns", "a factor of 300 levels")}
TARGETS |= {("shuffled sites of 20 to 5,000 rows", f): target for f, target in (("poisson", 7), ("negbin", 50))}
# Each case's target, and how to prepare it.
CASES = {
    **{f"arrays, 2,000 x 1,000 rows, {f}": (MAIN[f], batch(f, 2000, 1000)) for f in MAIN},
    **{f"arrays, 5,000 x 200 rows, {f}": (MAIN[f], batch(f, 5000, 200)) for f in MAIN},
    **{f"arrays, 1,000 x 5,000 rows, {f}": (MAIN[f], batch(f, 1000, 5000)) for f in MAIN},
    **{
        f"table, 2,000 sites x 1,000 rows, {f}": (7 if f == "poisson" else 50, batch(f, 2000, 1000, table))
        for f in MAIN
    },
    **{
        f"table, the same with a text factor, {f}": (target, batch(f, 2000, 1000, table, {"text": True}))
        for f, target in (("poisson", 7), ("negbin", 50))
    },
    "table, 2,000 outcomes x 1,000 rows, poisson": (7, batch("poisson", 2000, 1000, outcomes)),
    **{
        f"{name}, {f}": (TARGETS.get((name, f), 3), batch(f, *size, **kind))
        for name, families, size, kind in (
            (
                "shuffled sites of 20 to 5,000 rows",
                ("poisson", "negbin"),
                (1000, 5000, table, {"shuffle": True}),
                {"unequal": True},
            ),
            ("20,000 x 30 rows", ("poisson", "negbin"), (20_000, 30), {}),
            ("5,000 x 30 rows", ("zinb",), (5000, 30), {}),
            ("2 columns", ("poisson",), (2000, 1000), {"columns": 2}),
            ("15 columns", ("poisson", "negbin"), (500, 1000), {"columns": 15}),
            ("60 columns", ("poisson", "negbin"), (200, 1000), {"columns": 60}),
            ("a factor of 12 levels", ("poisson", "negbin"), (500, 1000), {"columns": 12, "factor": True}),
            ("a factor of 300 levels", ("poisson",), (12, 6000), {"columns": 300, "factor": True}),
            ("4 zero columns", ("zip", "zinb"), (500, 1000), {"z_width": 4}),
            ("counts near 0.01", ("poisson", "negbin", "zinb"), (500, 1000), {"mean": 0.01}),
            ("counts near 100,000", ("poisson", "negbin", "zinb"), (1000, 1000), {"mean": 1e5}),
            ("boundaries: Poisson data", ("negbin", "zip", "zinb"), (500, 1000), {"truth": "poisson"}),
            (
                "separation: 12 levels, rare events",
                ("poisson", "negbin"),
                (500, 300),
                {"columns": 12, "factor": True, "mean": 0.05},
            ),
            ("one fit of 1,000,000 rows", ("poisson", "negbin"), (1, 1_000_000), {}),
        )
        for f in families
    },
    "one fit of 400,000 rows from a table, poisson": (3, batch("poisson", 1, 400_000, table)),
    **{f"one fit of 200 rows from a formula, {f}": (1, lambda f=f: one_small(f)) for f in ("poisson", "negbin")},
    "compare, 5,000 rows, with its checks and advice": (3, compare),
    "sweep, 2,000 replicates of 1,000 rows, with drawing them, negbin": (3, sweep),
    **{
        f"{kind} bootstrap, 2,000 x 1,000 rows, zinb": (3, lambda k=kind: bootstrap(k))
        for kind in ("case", "parametric")
    },
    **{
        f"500 negbin fits and their {name}": (3, lambda m=name, r=refits: checks(m, r))
        for name, refits in (
            ("goodness_of_fit", 1),
            ("expected_frequencies", 0),
            ("marginal_effects", 0),
            ("cross_validate", 10),
        )
    },
    **{
        f"further families, {100 if f in SLOW else 2000:,} x 1,000 rows, {name}": (
            10,
            batch(f, 100 if f in SLOW else 2000, 1000, options=options),
        )
        for name, (f, options) in OTHERS.items()
    },
    # Its lead is the smallest, and depends on the shape.
    **{
        f"further families, {fits:,} x {rows:,} rows, binomial": (10, batch("binomial", fits, rows))
        for fits, rows in ((1000, 1000), (5000, 200), (10_000, 1000))
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default=[""], nargs="+", help="the cases whose names contain one of these")
    parser.add_argument("--rounds", type=int, default=1, help="take turns, and keep each side's best: for a busy host")
    parser.add_argument("--no-peers", action="store_true")
    args, missed = parser.parse_args(), False
    warnings.simplefilter("ignore")
    jc.add_family(lambda y, count: lindley(y, count, jnp), name="lindley")
    print("| work | ms | fastest peer | its ms | ratio | target |\n|---|---|---|---|---|---|")
    for name, (target, prepare) in CASES.items():
        if any(text in name for text in args.only):
            call, against = prepare()
            call()
            seconds = peers.best_of(call, 1)[0]
            rounds = []
            for _ in range(args.rounds):
                seconds = min(seconds, peers.best_of(call, int(np.clip(0.6 / seconds, 1, 30)))[0])
                rounds.append(("none", np.nan, "") if args.no_peers else against())
            peer, theirs, remark = min(rounds, key=lambda found: found[1])
            verdict = f"{target}{', MISSED' * int(theirs / seconds < target)} {remark}".strip()
            times = f"{1e3 * seconds:,.0f} | {peer} | {1e3 * theirs:,.0f} | {theirs / seconds:.1f}".replace("nan", "")
            print(f"| {name} | {times} | {verdict} |", flush=True)
            missed |= verdict != str(target)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
