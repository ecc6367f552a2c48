"""Time many small fits on one core and on two, as far as tidy().

    python bench/cores.py

It needs Linux, and exits with 1 if the second core adds too little.
"""

import multiprocessing
import os
import statistics
import time

from process import report
from workload import simulate

FITS, ROWS, ROUNDS, TARGET = 20_000, 100, 25, 1.7


def serve(cores, line):
    os.sched_setaffinity(0, cores)
    import jaxcount as jc

    data = simulate("poisson", FITS, ROWS)
    while line.recv():
        began = time.perf_counter()
        jc.fit_arrays(family="poisson", **data).tidy()
        line.send(time.perf_counter() - began)


def main():
    cores, lines = sorted(os.sched_getaffinity(0)), []
    for own in (cores[:1], cores[:2], cores[1:2]):
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=serve, args=(own, theirs)).start()
        lines.append(ours)

    def seconds(*together):
        for line in together:
            line.send(True)
        return max([line.recv() for line in together])

    # They take turns, so that a busy host slows them alike. The first round compiles.
    first, both, second = lines
    rounds = [(seconds(first), seconds(both), seconds(first, second)) for _ in range(1 + ROUNDS)][1:]
    for line in lines:
        line.send(False)
    one, two, apart = map(statistics.median, zip(*rounds, strict=True))
    print(f"A process on each core, sharing nothing, does {2 * one / apart:.2f} times the work of one.")
    said = f"{FITS:,} poisson fits of {ROWS} rows: {1e3 * one:.0f} ms on one core, {1e3 * two:.0f} on two"
    return report([(f"{said}, {one / two:.2f} times (target {TARGET})", one / two >= TARGET)])


if __name__ == "__main__":
    raise SystemExit(main())
