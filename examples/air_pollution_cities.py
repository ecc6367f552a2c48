"""From daily rows to one curve for many cities. Simulated data.

Ozone raises deaths above 60 units, over three days, by an amount that differs between the cities. It writes
ozone_curve.png and ozone_lags.png.
"""

import numpy as np
import pandas as pd

import jaxcount as jc

rng, dates, cities = np.random.default_rng(4), pd.date_range("2019-01-01", "2022-12-31"), []
for city in range(12):
    season = -np.cos(2 * np.pi * dates.day_of_year.to_numpy() / 365)
    temp = 14 + 9 * season + rng.normal(0, 3, len(dates))
    ozone = (60 + 1.5 * (temp - 14) + rng.normal(0, 15, len(dates))).clip(5)
    harm = np.convolve(rng.normal(0.002, 0.0005) * (ozone - 60).clip(0), [0.5, 0.3, 0.2])[: len(dates)]
    mean = rng.uniform(15, 80) * np.exp(harm - 0.1 * season + 0.0005 * (temp - 18) ** 2)
    deaths = rng.poisson(mean * rng.gamma(200, 1 / 200, len(dates)))
    cities.append(pd.DataFrame({"city": city, "date": dates, "temp": temp, "ozone": ozone, "deaths": deaths}))
# The monitors were down on one day in fifty.
days = pd.concat(cities).sample(frac=0.98, random_state=0)
days = days.assign(month=days.date.dt.to_period("M"), weekday=days.date.dt.day_of_week)

# A time-stratified case-crossover model: each day is set against the same weekdays of its month.
formula = "deaths ~ crossbasis(ozone, lag=5, knots=[45, 70], bounds=[20, 110], lag_df=3) + ns(temp, df=4)"
fits = jc.fit_many(formula, days, family="quasipoisson", absorb="month:weekday", time="date", by="city")
print(fits.glance()[["city", "status", "n_obs", "n_dropped", "n_absorbed", "scale"]], "\n")

pooled = fits.curve("ozone", reference=50, at=[30, 70, 100], pool=True)
print(pooled[["ozone", "estimate", "conf_low", "conf_high", "prediction_low", "prediction_high", "i2"]], "\n")
high = pooled.iloc[-1]
covered = high.conf_low < (truth := np.exp(0.002 * 40)) < high.conf_high
print(f"At 100 units the true ratio is {truth:.3f}, which the pooled interval {'covers' if covered else 'misses'}.")

fits.plot("curve", x="ozone", reference=50, pool=True).savefig("ozone_curve.png")
fits.plot("curve", x="ozone", reference=50, at=100, lag="each", pool=True).savefig("ozone_lags.png")
