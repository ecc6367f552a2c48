"""Power and sample size by simulation."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.figure import Figure

from ..api.fit import Fit
from ..api.fits import Fits
from ..errors import FitWarning, InputError, unknown
from ..reports import pages
from ..results import tidy
from ..results.messages import STATUS_NAMES
from .clusters import NEEDS_EFFECT, ONE_SIZE
from .simulator import Simulator
from .study import Study
from .sweep import sweep
lazy from ..plots.grid import across

# Where no sizes are given, a few replicates at each of these find the range worth a closer look.
_SCOUTED, _SCOUTS = [round(20 * 2.5**step) for step in range(10)], 100
_SCOUTED_CLUSTERS, _FEWEST_CLUSTERS = [8, *_SCOUTED[:6]], 4


def _term_test(term: str, part: str, method: str) -> Callable[[Mapping[str, Fits]], pd.DataFrame]:
    def test(models: Mapping[str, Fits]) -> pd.DataFrame:
        (fits,) = models.values()
        # A whole term, such as a factor, gets the joint test. One of its coefficients has only Wald's.
        table, known = fits.term_tests(method=method), set()
        for candidate in (table, fits.tidy()) if method == "wald" else (table,):
            if len(rows := candidate[(candidate.part == part) & (candidate.term == term)]):
                return rows
            known |= set(candidate.term[candidate.part == part])
        raise unknown(f"term of the {part} part", term, sorted(known))

    return test


def _needed(table: pd.DataFrame, size: str, target: float) -> tuple[float, float]:
    """On the probit scale power is nearly a straight line in the root of n, so fit one through the nearest sizes."""
    table = table.sort_values(size)
    enough = (table.power >= target).to_numpy()
    if enough.all() or not enough[-1]:
        return math.nan, math.nan
    step = np.flatnonzero(~enough)[-1]
    near = table.iloc[max(step - 1, 0) : step + 3]
    share, count = ((near.power * near.replicates + 0.5) / (near.replicates + 1)).to_numpy(), near.replicates.to_numpy()
    probit, design = special.ndtri(share), np.vander(np.sqrt(near[size].to_numpy(float)), 2)
    weights = count * np.exp(-(probit**2)) / (2 * np.pi * share * (1 - share))
    covariance = np.linalg.inv(design.T * weights @ design)
    slope, level = covariance @ design.T @ (weights * probit)
    root = (special.ndtri(target) - level) / slope
    if not (slope > 0 and design[0, 0] <= root <= design[-1, 0]):
        return math.nan, math.nan
    return math.ceil(root**2), 2 * root * math.sqrt(np.array([root, 1]) @ covariance @ [root, 1]) / slope


class Power:
    """How often a test rejects at each sample size. ``study`` has the fits behind it."""

    def __init__(self, study: Study, level: float, target: float, size: str = "n") -> None:
        self.study, self.level, self.target, self._size = study, level, target, size
        self._names = list(study.scenarios.columns.drop(["replicates", "n_unfinished"]))

    def table(self) -> pd.DataFrame:
        """A row per scenario. A replicate with no p-value counts as not rejecting, as it would in a real study."""
        tests = self.study.tests(level=self.level)
        if tests.duplicated(self._names).any():
            raise InputError("The test gives several p-values for each replicate, and power needs one.")
        power = tests.rejection_rate.fillna(0)
        counts = self.study.models().groupby(self._names, sort=False, dropna=False)[[f"n_{s}" for s in STATUS_NAMES]]
        found = {"power": power, "power_mcse": np.sqrt(power * (1 - power) / tests.replicates)}
        found |= {"replicates": tests.replicates, "n_used": tests.n_used}
        return pd.concat([tests[self._names].assign(**found), counts.sum().reset_index(drop=True)], axis=1)

    def sample_size(self, target: float | None = None) -> pd.DataFrame:
        """The size that gives the target power, with its Monte Carlo error. It is NaN outside the sizes tried."""
        target, table = _checked(self.target if target is None else target), self.table()
        others = [name for name in self._names if name != self._size]
        groups = table.groupby(others, sort=False, dropna=False) if others else [((), table)]
        rows = [(*key, target, *_needed(own, self._size, target)) for key, own in groups]
        return pd.DataFrame(rows, columns=[*others, "power", self._size, f"{self._size}_mcse"])

    def plot(self) -> Figure:
        """The power curve, with a line for each of the grid's other scenarios."""
        table, others = self.table(), [name for name in self._names if name != self._size]
        table["line"] = [", ".join(f"{name} = {row[name]}" for name in others) for row in table.to_dict("records")]
        return across(table, [self._size], self._size, "line", "power", "power", self.target)

    def _sentences(self) -> list[str]:
        found = []
        for row in self.sample_size().to_dict("records"):
            n, error, target = row.pop(self._size), row.pop(f"{self._size}_mcse"), row.pop("power")
            where = "".join(f"{name} = {value}: " for name, value in row.items())
            size = (
                "a size outside those tried"
                if math.isnan(n)
                else f"{self._size} = {n:,.0f} (Monte Carlo error {error:.2g})"
            )
            found.append(f"{where}{100 * target:g}% power at the {100 * (1 - self.level):g}% level needs {size}.")
        return found

    def _repr_html_(self) -> str:
        return pages.paragraphs(*self._sentences()) + pages.table(self.table())

    def __repr__(self) -> str:
        return "\n".join([*self._sentences(), "", self.table().to_string(index=False, float_format="{:.3f}".format)])


def _checked(target: float) -> float:
    if not 0 < target < 1:
        raise InputError(f"The target power must lie between 0 and 1, such as 0.8, not {target}.")
    return target


def _sizes(generate: Any, n: Any, clusters: Any, cluster_size: Any) -> tuple[str, dict[str, Any]]:
    """The name of the size that is sought, and the sizes that are given."""
    sizes = {"n": n, "clusters": clusters, "cluster_size": cluster_size}
    given = {name: own for name, own in sizes.items() if own is not None}
    if "n" in given and len(given) > 1:
        raise InputError(ONE_SIZE)
    mixed = isinstance(generate, Fit | Simulator) and bool(generate.model.bars)
    if "n" in given or not (given or mixed):
        return "n", given
    if isinstance(generate, Fit | Simulator) and not mixed:
        raise InputError(NEEDS_EFFECT)
    return "cluster_size" if np.ndim(cluster_size) > np.ndim(clusters) else "clusters", given


def power(
    generate: Callable[..., Any] | Fit,
    test: str | Callable[[Mapping[str, Fits]], pd.DataFrame],
    *,
    n: Sequence[int] | int | None = None,
    clusters: Sequence[int] | int | None = None,
    cluster_size: Sequence[int] | int | None = None,
    models: Any = None,
    part: str = "count",
    method: str = "wald",
    target: float = 0.8,
    level: float = 0.95,
    grid: Mapping[str, Any] | None = None,
    **options: Any,
) -> Power:
    """The power of a test at several sample sizes, and the size that reaches a target.

    Args:
        generate: A ``Fit``, a ``Simulator``, or a function ``generate(rng, n, **scenario)``.
        test: A term or coefficient of ``part``, tested by "wald" or "lr", or a function as in ``sweep``'s tests.
        n: The sizes to try. By default they are found around the target.
        clusters, cluster_size: In place of n, with random effects. The size that is sought is that of the clusters if
            only it is a list, and otherwise their number.
        models: The model to fit, if not the one that generates. A function as the test may use several.
        grid: Further values to cross with n, such as effect sizes.
        options: Those of ``sweep``, such as ``replicates``, ``seed`` and ``checkpoint``.
    """
    tidy.checked_level(level)
    if not isinstance(grid, Mapping | None) or "n" in (grid or {}):
        raise InputError("The grid of a power study is a dict of lists, and the sizes go in n=.")
    if isinstance(test, str) and isinstance(models, Mapping) and len(models) > 1:
        raise InputError("A term is tested in one model. For several, call power for each, or use sweep.")
    name, function = (test, _term_test(test, part, method)) if isinstance(test, str) else ("test", test)

    sought, given = _sizes(generate, n, clusters, cluster_size)

    def at(sizes: Any, **changes: Any) -> Power:
        crossed = {**(grid or {}), **given, sought: sizes}
        study = sweep(generate, models, grid=crossed, tests={name: function}, **options | changes)
        return Power(study, level, target, sought)

    _checked(target)
    if (n := given.get(sought)) is None:
        scouted, tried = [], _SCOUTED if sought == "n" else _SCOUTED_CLUSTERS
        for size in tried:
            with warnings.catch_warnings(action="ignore", category=FitWarning):
                scouted.append(at(size, replicates=_SCOUTS, checkpoint=None, shard=None).table().power >= target)
            if scouted[-1].all():
                break
        if not (reached := np.any(scouted, axis=0)).any():
            raise InputError(
                f"The power stays under {target} up to {sought} = {size:,}. Check the effect, or give {sought}=."
            )
        firsts = np.array(tried)[np.argmax(scouted, axis=0)[reached]]
        steps = math.ceil(math.log(firsts.max() / firsts.min() * 6.25, 1.35)) + 1
        n = sorted({int(float(f"{size:.2g}")) for size in np.geomspace(firsts.min() / 4, firsts.max() * 1.6, steps)})
        n = n if sought == "n" else sorted({max(size + size % 2, _FEWEST_CLUSTERS) for size in n})
    return at(n)
