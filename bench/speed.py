"""Time jaxcount beside its peers on the same data, and check that the answers agree.

    python bench/speed.py [--fits 2000] [--rows 1000] [--families poisson,zinb]

bench/matrix.py has other interfaces and data. Exits with 1 if a floor is missed or an answer differs.
"""

import argparse
import multiprocessing
import platform
from importlib.metadata import version

import peers
from process import peak_megabytes
from workload import FAMILIES, simulate

FLOOR, GOAL = {"poisson": 4}, {"poisson": 12}
OTHER_FLOOR, OTHER_GOAL = 10, 50


def ours(family, fits, rows):
    """In a process of its own, so that compilation and memory are this family's alone."""
    import jax

    import jaxcount as jc

    jax.config.update("jax_enable_compilation_cache", False)
    data, fit_arrays = simulate(family, fits, rows), jc.fit_arrays

    def call():
        result = fit_arrays(family=family, **data)
        result.tidy()
        return result

    first, _ = peers.best_of(call, 1)
    seconds, result = peers.best_of(call, 7)
    return seconds, first - seconds, peak_megabytes(), peers.answers(result)


def compare(family, args):
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        seconds, compiling, memory, answers = pool.apply(ours, (family, args.fits, args.rows))
    each = seconds / args.fits
    print(f"\n{family}: {1e3 * each:.4f} ms a fit; compiling {compiling:.1f} s; peak memory {memory:.0f} MB")
    data, ratios, sound = simulate(family, args.fits, args.rows), {}, True
    for peer in peers.available(family, plain=True):
        seconds, theirs = peers.run(peer, family, data)
        share, good = peers.agreement(answers, theirs)
        ratios[peer], sound = seconds / each, sound and good and share > 0.5
        print(f"  {peer:13}{1e3 * seconds:8.3f} ms {ratios[peer]:7.1f}x   {share:.0%} of {len(theirs)} agree")
    floor, goal = FLOOR.get(family, OTHER_FLOOR), GOAL.get(family, OTHER_GOAL)
    packaged = min(ratio for peer, ratio in ratios.items() if peer != "plain jaxopt")
    met = min(ratios.values()) >= floor
    print(f"  {packaged:.1f}x the fastest package (goal {goal}): {'met' if packaged >= goal else 'missed'}")
    print(f"  {min(ratios.values()):.1f}x the fastest of all (floor {floor}): {'met' if met else 'MISSED'}")
    print(f"  With nothing compiled, it breaks even at {compiling / each / (packaged - 1):,.0f} fits")
    if not sound:
        print("  ANSWERS DIFFER")
    return sound and met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fits", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--families", type=lambda text: text.split(","), default=FAMILIES)
    args = parser.parse_args()
    versions = f"Python {platform.python_version()}, JAX {version('jax')}"
    print(f"{args.fits} fits of {args.rows} rows on {peers.CORES} cores; {versions}")
    return int(not all([compare(family, args) for family in args.families]))


if __name__ == "__main__":
    raise SystemExit(main())
