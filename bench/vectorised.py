"""Notice a compiled loop that no longer vectorises, in about a minute and with no peers.

    python bench/vectorised.py [--families poisson,zinb]

Each family's compiled program is timed against its own translation into NumPy, so the machine's speed cancels. It exits
with 1 if one leads by less than its floor.
"""

import argparse
import time
from functools import partial

from process import report
from workload import simulate

import jaxcount as jc
from jaxcount.xla import tiers

ROWS = 10_000
# About three fifths of the lead with AVX2.
FLOORS = {"poisson": 50, "negbin": 90, "genpoisson": 70, "zip": 70, "zinb": 80, "hurdle_negbin": 70, "ordinal": 38}


def nanoseconds(family, fits, translated):
    """Of a core's time, for one row in one evaluation."""
    call, found = partial(jc.fit_arrays, family=family, **simulate(family, fits, ROWS)), []
    for _ in range(5):
        tiers.forget()
        with tiers.translation(translated):
            began, result = time.process_time(), call()
            found.append((time.process_time() - began) / (ROWS * result.glance().evaluations.sum()))
    return 1e9 * min(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--families", type=lambda text: text.split(","), default=FLOORS)
    results = []
    for family in parser.parse_args().families:
        numpy, compiled = nanoseconds(family, 4, True), nanoseconds(family, 100, False)
        line = f"{family}: {compiled:.1f} ns a row, {numpy / compiled:.0f} times NumPy (floor {FLOORS[family]})"
        results.append((line, numpy / compiled >= FLOORS[family]))
    return report(results)


if __name__ == "__main__":
    raise SystemExit(main())
