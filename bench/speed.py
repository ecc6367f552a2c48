"""Time jaxcount beside its peers on the same data, and check that the answers agree.

    python bench/speed.py [--fits 2000] [--rows 1000] [--families poisson,zinb]

Exits with 1 if a floor is missed or an answer differs.
"""

import argparse
import multiprocessing
import platform
import resource
import sys
from importlib.metadata import version

import numpy as np
import peers
from workload import FAMILIES, simulate

FLOOR, GOAL = {"poisson": 4}, {"poisson": 10}
OTHER_FLOOR, OTHER_GOAL = 10, 40
# Peers stop short of the maximum, so agreement is judged at their tolerance.
LOGLIK, SLOPE = 0.01, 0.05


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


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
    slope = int(family != "ordinal")
    answers = np.column_stack([result.loglik, result.params[:, slope], result.std_errors[:, slope]])
    return seconds, first - seconds, peak_megabytes(), answers


def compare(family, args, skipped):
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        seconds, compiling, memory, answers = pool.apply(ours, (family, args.fits, args.rows))
    each = seconds / args.fits
    print(f"\n{family}: {1e3 * each:.4f} ms a fit; compiling {compiling:.1f} s; peak memory {memory:.0f} MB")
    data, ratios, sound = simulate(family, args.fits, args.rows), [], True
    for peer in (peer for peer, able in peers.CAN_FIT.items() if family in able and peer not in skipped):
        # A peer's time is linear in the number of fits, so the slow ones get the first of them only.
        fits = args.fits if family == "poisson" else min(args.fits, args.peer_fits)
        seconds, theirs = peers.run(peer, family, {name: values[:fits] for name, values in data.items()})
        lead = np.nan_to_num(answers[:fits, 0] - theirs[:, 0])
        apart = np.abs(answers[:fits, 1] - theirs[:, 1]) / answers[:fits, 2]
        agree = (np.abs(lead) < LOGLIK) & (apart < SLOPE)
        # A disagreement is ours unless the peer's log-likelihood is lower, or it found none.
        sound &= bool((agree | (lead >= LOGLIK) | np.isnan(theirs[:, 1])).all()) and agree.mean() > 0.5
        ratios.append(seconds / fits / each)
        errors = np.nanmedian(np.abs(theirs[:, 2] / answers[:fits, 2] - 1))
        print(
            f"  {peer:13}{1e3 * seconds / fits:8.3f} ms {ratios[-1]:7.1f}x   "
            f"{agree.sum()} of {fits} agree; errors differ by {100 * errors:.2f}% (median)"
        )
    floor, goal = FLOOR.get(family, OTHER_FLOOR), GOAL.get(family, OTHER_GOAL)
    verdict = "goal met" if min(ratios) >= goal else "floor met" if min(ratios) >= floor else "FLOOR MISSED"
    print(f"  {min(ratios):.1f}x the fastest peer (floor {floor}, goal {goal}): {verdict}")
    if not sound:
        print("  ANSWERS DIFFER")
    return sound and min(ratios) >= floor


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fits", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--peer-fits", type=int, default=200, help="fits given to peers, except for Poisson")
    parser.add_argument("--families", type=lambda text: text.split(","), default=FAMILIES)
    args = parser.parse_args()
    versions = f"Python {platform.python_version()}, JAX {version('jax')}"
    print(f"{args.fits} fits of {args.rows} rows on {peers.CORES} cores; {versions}")
    skipped = {peer: reason for peer in peers.R_PEERS if (reason := peers.missing_in_r(peer))}
    for peer, reason in skipped.items():
        print(f"Skipping {peer}: {reason}.")
    return int(not all([compare(family, args, skipped) for family in args.families]))


if __name__ == "__main__":
    raise SystemExit(main())
