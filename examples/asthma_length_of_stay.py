"""Do early steroids shorten a child's stay in hospital? Simulated data, with a true rate ratio of 0.82.

A stand-in for the Poisson regression primer, doi:10.12746/swrccc2015.0309.125. It writes poisson_pmfs.png.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import jaxcount as jc

figure, counts = Figure(layout="constrained"), np.arange(21)
axes = figure.add_subplot(xlabel="Count", ylabel="Probability", xticks=counts[::2])
for mean, colour, marker in [(1, "#0072b2", "o"), (4, "#d55e00", "s"), (10, "#009e73", "^")]:
    axes.plot(counts, stats.poisson.pmf(counts, mean), color=colour, marker=marker, label=f"Poisson, mean {mean}")
axes.plot(counts, stats.binom.pmf(counts, 100, 0.04), "k+", label="binomial, 100 trials of 0.04")
axes.legend(frameon=False)
figure.savefig("poisson_pmfs.png")

rng, n = np.random.default_rng(1), 2000
stays = pd.DataFrame(
    {"steroid": rng.binomial(1, 0.5, n), "race": rng.choice(list("ABC"), n), "sex": rng.choice(["f", "m"], n)}
)
stays["days"] = rng.poisson(np.exp(1 - 0.2 * stays.steroid) * rng.gamma(1 / 0.3, 0.3, n))

poisson, negbin = (jc.fit("days ~ steroid + race + sex", stays, family=family) for family in ("poisson", "negbin"))
print(poisson.summary(), "\n")
print(jc.dispersion_test(poisson))
print(jc.lr_test(poisson, negbin), "\n")
print(negbin.term_tests(method="lr"), "\n")
print(negbin.tidy(exponentiate=True, interval="profile").query("term == 'steroid'"))
