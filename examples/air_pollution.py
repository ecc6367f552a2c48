"""How the wrong family finds a pollutant that does nothing. Simulated data.

Stand-ins for "Towards Improving Transparency of Count Data Regression Models for Health Impacts of
Air Pollution". It writes pollution_poch.png, pollution_mean.png and asthma_poch.png. air_pollution_cities.py goes on
to lags and a pooled curve.
"""

import numpy as np
import pandas as pd

import jaxcount as jc

rng = np.random.default_rng(3)
days = pd.DataFrame(rng.normal(10, 1, (1000, 3)), columns=["x1", "x2", "x3"])
days["cases"] = rng.poisson(np.exp(1 + 0.1 * days.x1 + 0.1 * days.x2) * rng.gamma(2, 0.5, 1000))

# x3 has no effect. Poisson's errors are a third of what they should be, so it often "finds" one.
models = {
    f"{family}: {terms}": jc.Model(f"cases ~ {terms}", family=family)
    for family in ("poisson", "negbin")
    for terms in ("x1", "x1 + x2", "x1 + x2 + x3")
}
fits = jc.fit_many(models, days)
print(fits.rank()[["model", "k", "aic", "delta_aic"]], "\n")
print(fits.tidy().query("term == 'x3'")[["model", "estimate", "std_error", "p_value"]], "\n")
print(fits.cross_validate(), "\n")
pair = fits.select(model=["poisson: x1 + x2", "negbin: x1 + x2"])
pair.plot().savefig("pollution_poch.png")
pair.plot("mean", x="x1").savefig("pollution_mean.png")

# A daily series of asthma calls, with a few more empty days than Poisson expects.
mould = rng.lognormal(size=800)
series = pd.DataFrame({"mould": (mould - mould.mean()) / mould.std()})
series["calls"] = rng.poisson(np.exp(1.15 + 0.05 * series.mould)) * (rng.random(800) > 0.03)
comparison = jc.compare("calls ~ mould", series, families=["poisson", "negbin", "zip"])
print(comparison, "\n")
print(comparison.best.autocorrelation(7))
comparison.plot().savefig("asthma_poch.png")
