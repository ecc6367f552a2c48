"""New HPV infections over unequal follow-up. Simulated data.

A stand-in for "Analysis of overdispersed count data: application to the Human Papillomavirus
Infection in Men (HIM) Study". The counts are negative binomial, with no inflation. It writes hpv.png.
"""

import jaxcount as jc

cohort = jc.hpv_cohort()
cohort["infections"] = cohort.filter(like="hpv").sum(axis=1)
print(jc.incidence_rates(cohort, "infections", exposure="months", by="country", per=1000), "\n")

formula = "infections ~ country + age + partners + circumcised"
families = ["poisson", "quasipoisson", "negbin", "zip", "zinb"]
comparison = jc.compare(formula, cohort, families=families, exposure="months")
print(comparison, "\n")
print(comparison.coefficients().round(3).to_string(), "\n")

# Overdispersion alone makes the score test reject. To ask about zeros beyond it, set ZINB against NB.
fits = comparison.fits
print(jc.zero_inflation_test(fits.get(model="poisson")))
print(jc.lr_test(fits.get(model="negbin"), fits.get(model="zinb")))

fits.plot(pmf="negbin1").savefig("hpv.png")
