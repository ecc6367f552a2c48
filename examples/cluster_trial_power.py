"""How many clinics does a cluster trial need, and would larger ones do instead? Simulated data.

    python cluster_trial_power.py [REPLICATES]

Patients have two visits a year on average, clinics differ with an SD of 0.25, and the programme cuts visits by a fifth.
"""

import sys

import numpy as np

import jaxcount as jc

replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
trial = jc.Simulator(
    "visits ~ programme + (1 | clinic)",
    coefficients={"Intercept": np.log(2), "programme": np.log(0.8), "sd(Intercept | clinic)": 0.25},
    per_cluster={"programme": [0, 1]},
    family="poisson",
)

print(jc.power(trial, "programme", clusters=[30, 40, 50, 60, 80], cluster_size=30, replicates=replicates), "\n")
print("With 30 clinics, however large:")
print(jc.power(trial, "programme", clusters=30, cluster_size=[10, 30, 100, 300], replicates=replicates))
