"""Did an electronic health record change the number of laboratory orders? Simulated data.

A stand-in for "The use of count data models in biomedical informatics evaluation research", drawn
from the coefficients of its zero-inflated negative binomial. It writes ehr.html and ehr.png.
"""

import numpy as np
import pandas as pd

import jaxcount as jc

rng, n = np.random.default_rng(1), 2300
visits = pd.DataFrame(
    {
        "age": rng.uniform(18, 70, n),
        "male": rng.binomial(1, 0.4, n),
        "comorbidity": 1 + rng.poisson(0.4, n),
        "site": pd.Categorical(rng.choice([1, 2, 3], n), categories=[3, 1, 2]),
        "ehr": rng.binomial(1, 0.5, n),
    }
)
one, two = visits.site == 1, visits.site == 2
X = np.column_stack(
    [np.ones(n), visits[["age", "male", "comorbidity"]], one, two, visits.ehr, one * visits.ehr, two * visits.ehr]
)
never = rng.logistic(size=n) < X @ [2.159, -0.029, 0.275, -0.765, -0.041, 0.342, -0.705, 0.433, 0.754]
mean = np.exp(X @ [0.753, 0.008, 0.064, 0.106, 0.354, 0.373, 0.028, 0.001, -0.025])
visits["labs"] = np.where(never, 0, rng.poisson(mean * rng.gamma(4, 0.25, n)))

terms = "age + male + comorbidity + site * ehr"
print(jc.describe_counts(visits, "labs"), "\n")
families = ["ols", "poisson", "negbin", "hurdle_poisson", "zip", "zinb"]
comparison = jc.compare(f"labs ~ {terms} | {terms}", visits, families=families)
print(comparison)

# Least squares has a density, so its log-likelihood moves with the outcome's scale and is never ranked.
models = {"y": f"labs ~ {terms}", "log(y + 1)": f"log(labs + 1) ~ {terms}"}
print("\nLeast squares:\n", jc.fit_many(models, visits, family="ols").tidy().query("term == 'ehr'"))

# The coefficient of ehr holds at site 3 only, and is about the always-zero class, not about any test being ordered.
best = comparison.best
print("\nOdds of the always-zero class:\n", best.contrast("ehr", by="site", part="zero", exponentiate=True))
print("\nChange in the chance of any order:\n", best.marginal_effects(kind="prob_positive").query("term == 'ehr'"))

comparison.fits.plot("difference").savefig("ehr.png")
comparison.report("ehr.html")

# A staggered roll-out: 24 clinics go live in turn over three years, while orders rise anyway. The true ratio is 1.1.
clinic, month = np.divmod(np.arange(24 * 36), 36)
months = pd.DataFrame({"clinic": clinic, "month": month, "live": month >= 6 + clinic, "visits": 200 + 20 * clinic})
rate = np.exp(rng.normal(0, 0.3, 24)[clinic] + 0.015 * month + rng.normal(0, 0.05, len(months))) * 1.1**months.live
months["labs"] = rng.poisson(months.visits * rate)
designs = {"before and after": ["clinic"], "against the clinics still waiting": ["clinic", "month"]}
models = {name: jc.Model("labs ~ live", family="poisson", absorb=absorb) for name, absorb in designs.items()}
ratios = jc.fit_many(models, months, exposure="visits", cluster="clinic").tidy(exponentiate=True)
print("\nA staggered roll-out:\n", ratios[["model", "estimate", "conf_low", "conf_high"]])
# One ratio assumes that the effect is the same in every clinic, and however long it has been live.
