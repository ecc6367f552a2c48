"""Time new processes, with and without a cache, and measure the memory of large batches.

    python bench/startup.py

Exits with 1 if a target is missed.
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import peers
from process import measure, report
from workload import FAMILIES, as_table, simulate


def first_fit(family, answer):
    import jaxcount as jc

    fit, table = jc.fit, as_table(simulate(family, 1, 1000))
    jc.enable_cache()
    began = time.perf_counter()
    fit(*table, family=family).tidy()
    Path(answer).write_text(str(time.perf_counter() - began))


def edits(family, answer):
    """A first fit or comparison of 900 rows, and then six more terms, one at a time."""
    import jaxcount as jc

    formula, table = as_table(simulate("zinb", 1, 900, columns=8))
    count, bar, zero = formula.partition(" | ")
    fit = jc.compare if family == "compare" else partial(jc.fit, family=family)
    terms, seconds = count.split(" + "), []
    for last in range(1, 8):
        formula = " + ".join(terms[:last]) + (bar + zero) * (family in ("zinb", "compare"))
        seconds.append(peers.best_of(lambda formula=formula: fit(formula, table).summary(), 1)[0])
    Path(answer).write_text(json.dumps([seconds[0], sum(seconds[1:])]))


def batch(family, fits, answer):
    """It notes the megabytes of its input and results. Copies of 100 fits need no memory to make."""
    import numpy as np

    import jaxcount as jc

    data = simulate(family, 100, 1000)
    data = {name: np.tile(values, (int(fits) // 100, *[1] * (values.ndim - 1))) for name, values in data.items()}
    held = sum(values.nbytes for values in data.values())
    table = jc.fit_arrays(family=family, **data).tidy()
    Path(answer).write_text(str((held + 2 * table.memory_usage().sum()) / 2**20))


def child(folder, *arguments, cache=None):
    found = measure(__file__, *arguments, Path(folder, "answer"), cache=cache)
    return *found, json.loads(Path(folder, "answer").read_text())


def main():
    results = []
    for family in FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            cold, warm = (child(folder, "first_fit", family, cache=folder)[2] for _ in range(2))
        most = 2, 0.3
        line = f"first {family} fit: {cold:.1f} s with an empty cache, {warm:.2f} s with a warm one (targets {most})"
        results.append((line, cold < most[0] and warm < most[1]))
    with tempfile.TemporaryDirectory() as folder:
        for family in ("poisson", "negbin", "zinb", "compare"):
            first, six = child(folder, "edits", family)[2]
            results.append((f"{family}: first {first:.2f} s, six edits {six:.2f} s (target: less)", six < first))
        demo = [measure("-m", "jaxcount", "demo", cache=folder)[0] for _ in range(2)]
        results.append((f"demo: {demo[0]:.1f} s, then {demo[1]:.1f} s (targets 9, 8)", demo[0] < 9 and demo[1] < 8))
        for family, fits in (("zinb", 10_000), ("poisson", 10_000), ("poisson", 100_000)):
            seconds, peak, held = child(folder, "batch", family, fits)
            line = f"{fits:,} {family} fits: {seconds:.1f} s, {peak - held:.0f} MB beyond input and results (1,000)"
            results.append((line, peak - held < 1000))
            if family == "zinb":
                each = min(peers.run(peer, family, simulate(family, 200, 1000))[0] for peer in peers.available(family))
                ratio = each * fits / seconds
                results.append((f"  {ratio:.1f} times the fastest peer, whole process (target 10)", ratio >= 10))
    return report(results)


if __name__ == "__main__":
    raise SystemExit(
        {"first_fit": first_fit, "edits": edits, "batch": batch}[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
    )
