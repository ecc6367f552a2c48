"""The posterior precision H of all the random effects of some fits: a sparse matrix, held as dense blocks.

The factor with the most effects has a block-diagonal part D, which is eliminated first. That leaves the Schur
complement S = C - B' D^-1 B on the other factors. Levels that no row links fall into separate *components*, so a nested
design needs only small matrices. Components of about one size are stacked in a *bucket*.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...errors import MAX_CROSSED_CELLS, MAX_CROSSED_EFFECTS, InputError
from ..rows import Rows

# Keeps S invertible where huge weights have rounded its prior away.
_JITTER = 1e-15


class _Bucket(NamedTuple):
    components: np.ndarray
    # Of each component: the largest factor's levels, and the other factors' effects.
    levels: int
    others: int
    # Its place among all such levels, such effects, the entries of B and those of C.
    spans: tuple[slice, slice, slice, slice]


def _ranks(owner: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The total size of the earlier items that have the same owner."""
    order = np.argsort(owner, kind="stable")
    before, totals = np.cumsum(sizes[order]) - sizes[order], np.bincount(owner, sizes).astype(int)
    found = np.empty(len(owner), int)
    found[order] = before - (np.cumsum(totals) - totals)[owner[order]]
    return found


def _size_class(count: np.ndarray) -> np.ndarray:
    return np.ceil(3 * np.log2(count + 1)).astype(int)


def _refuse_huge(levels: np.ndarray, others: np.ndarray) -> None:
    if others.max() > MAX_CROSSED_EFFECTS or (levels * others).max() > MAX_CROSSED_CELLS:
        worst = (levels * others).argmax()
        raise InputError(
            f"The crossed factors link {levels[worst]:,} effects of the largest with {others[worst]:,} of the others. "
            f"The limits are {MAX_CROSSED_EFFECTS:,} of the others, and {MAX_CROSSED_CELLS:,} for the product. Merge "
            "levels, or fit the data in parts. If one factor lies within another, write (1 | outer/inner)."
        )


class Pattern:
    """Where each row's terms go. A vector of all the effects has the largest factor's first, by dimension."""

    def __init__(self, rows: Rows) -> None:
        factors = [dimension.factor for dimension in rows.dimensions]
        major = max(rows.levels, key=lambda factor: rows.levels[factor].sum() * factors.count(factor))
        self.width, minor = factors.count(major), [factor for factor in rows.levels if factor != major]
        # The levels of every factor are the nodes of one graph.
        counts = [int(rows.levels[factor].sum()) for factor in (major, *minor)]
        node = {f: rows.level[f] + sum(counts[:place]) for place, f in enumerate((major, *minor))}
        if minor:
            ends = np.tile(node[major], len(minor)), np.concatenate([node[factor] for factor in minor])
            graph = coo_array((np.ones(len(ends[0]), bool), ends), shape=(sum(counts),) * 2)
            component = connected_components(graph, directed=False)[1].astype(int)
            sizes = np.repeat([factors.count(factor) for factor in minor], counts[1:])
            first, rest = component[: counts[0]], component[counts[0] :]
            rank = np.r_[_ranks(first, np.ones(counts[0], int)), _ranks(rest, sizes)]
            levels, others = np.bincount(first), np.bincount(rest, sizes).astype(int)
            _refuse_huge(levels * self.width, others)
        else:
            component, rank = np.arange(counts[0]), np.zeros(counts[0], int)
            levels, others = rank + 1, rank
        self.components, self.of_row = len(levels), component[node[major]] if minor else node[major]
        self.fits, self.fit = len(rows.size), np.empty(self.components, int)
        self.fit[component[: counts[0]]] = np.arange(self.fits).repeat(rows.levels[major])
        low, side = self._fill_buckets(levels, others)
        self.majors, minors, self.cells, squares = (span.stop for span in self.buckets[-1].spans)
        self.size = self.width * self.majors + minors

        # Each dimension's number among its factor's, and for the other factors each row's place in its component.
        within = [factors[:d].count(factor) for d, factor in enumerate(factors)]
        local = {d: rank[node[factor]] + within[d] for d, factor in enumerate(factors) if factor != major}
        level = (low[0][component] + rank)[node[major]] if minor else node[major]
        self.index = [
            self.width * self.majors + low[1][self.of_row] + local[d] if d in local else within[d] * self.majors + level
            for d in range(len(factors))
        ]
        self.pairs = list(combinations_with_replacement(range(len(factors)), 2))
        self._ends = np.cumsum([self.width**2 * self.majors, self.width * self.cells, squares])
        self.entries = int(self._ends[-1])

        def place(d: int, e: int) -> np.ndarray:
            if d not in local and e not in local:
                return (within[d] * self.width + within[e]) * self.majors + level
            if d in local and e in local:
                return self._ends[1] + low[3][self.of_row] + local[d] * side[self.of_row] + local[e]
            d, e = (e, d) if d in local else (d, e)
            cell = (low[2][component] + rank * side[component])[node[major]] + local[e]
            return self._ends[0] + within[d] * self.cells + cell

        self.places = np.stack([place(d, e) for d, e in self.pairs])
        by_major = np.concatenate([own.components.repeat(own.levels) for own in self.buckets])
        self.of_effect = np.concatenate([by_major] * self.width + [o.components.repeat(o.others) for o in self.buckets])

    def _fill_buckets(self, levels: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each component starts in each of the four spans, and the side of its square."""
        kinds = _size_class(levels) * 1000 + _size_class(others) if others.any() else others
        low, side, ends = np.zeros((4, len(levels)), int), np.zeros(len(levels), int), np.zeros(4, int)
        self.buckets: list[_Bucket] = []
        for kind in np.flatnonzero(np.bincount(kinds)):
            chosen = np.flatnonzero(kinds == kind)
            n, m = int(levels[chosen].max()), int(others[chosen].max())
            each = np.array([n, m, n * m, m * m])
            low[:, chosen], side[chosen] = ends[:, None] + each[:, None] * np.arange(len(chosen)), m
            spans = tuple(map(slice, ends.tolist(), (ends := ends + each * len(chosen)).tolist(), strict=True))
            self.buckets.append(_Bucket(chosen, n, m, spans))  # type: ignore[arg-type]
        return low, side

    def only(self, some: np.ndarray) -> Pattern:
        """The same effects, with only these rows."""
        found = copy(self)
        found.index, found.places, found.of_row = (
            [own[some] for own in self.index],
            self.places[:, some],
            self.of_row[some],
        )
        return found

    def summed(self, by_dimension: Sequence[np.ndarray]) -> np.ndarray:
        """From terms on the rows to a vector of all the effects."""
        terms = zip(self.index, by_dimension, strict=True)
        return reduce(np.add, (np.bincount(index, term, self.size) for index, term in terms))

    @cached_property
    def per_row(self) -> np.ndarray:
        """For each effect, 1 over its number of rows."""
        return 1 / np.maximum(sum(np.bincount(index, minlength=self.size) for index in self.index), 1)

    def on_rows(self, effects: np.ndarray) -> list[np.ndarray]:
        return [effects.take(index, axis=-1, mode="clip") for index in self.index]

    def by_fit(self, by_component: np.ndarray) -> np.ndarray:
        return np.bincount(self.fit, by_component, self.fits)

    def packed(self, by_pair: np.ndarray) -> np.ndarray:
        """A symmetric matrix, from the rows' terms for each of ``pairs``."""
        return np.bincount(self.places.ravel(), by_pair.ravel(), self.entries)

    def views(self, packed: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each bucket's D (..., q, q, components, levels), B (..., q, components, levels, others) and C."""
        lead, q, (d, b, c) = packed.shape[:-1], self.width, np.split(packed, self._ends[:2], axis=-1)
        d, b = d.reshape(*lead, q, q, self.majors), b.reshape(*lead, q, self.cells)
        for components, n, m, spans in self.buckets:
            count = len(components)
            yield (
                d[..., spans[0]].reshape(*lead, q, q, count, n),
                b[..., spans[2]].reshape(*lead, q, count, n, m),
                c[..., spans[3]].reshape(*lead, count, m, m),
            )

    def blocks(self, packed: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The ``views``, with each term on both sides of the diagonal."""
        for d, b, c in self.views(packed):
            both = d + d.swapaxes(-4, -3) * (1 - np.eye(self.width))[..., None, None] if self.width > 1 else d
            yield both, b, c + c.mT * (1 - np.eye(c.shape[-1]))

    def halves(self, effects: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Views of (vectors, effects): (vectors, q, components, levels) and (vectors, components, others)."""
        major, minor = np.split(effects, [self.width * self.majors], axis=1)
        major = major.reshape(len(effects), self.width, self.majors)
        for components, n, m, spans in self.buckets:
            yield (
                major[..., spans[0]].reshape(len(effects), self.width, len(components), n),
                minor[:, spans[1]].reshape(len(effects), len(components), m),
            )


def _inverted(blocks: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Many small matrices on the first two axes, by sweeping, and their pivots. Each is used as at least ``least``."""
    swept, pivots = blocks.copy(), np.empty(blocks.shape[1:])
    for k in range(len(blocks)):
        pivots[k], column = swept[k, k], swept[k].copy()
        column[k] = -1
        swept[k] = swept[:, k] = 0
        swept -= column[:, None] * (column / np.maximum(np.abs(pivots[k]), least))
    return -swept, pivots


class _Factored(NamedTuple):
    inverse: np.ndarray  # of D
    pivots: np.ndarray
    reach: np.ndarray  # D^-1 B
    schur: np.ndarray
    schur_inverse: np.ndarray


class Precision:
    """The identity, which is the prior's, plus a packed matrix."""

    def __init__(self, pattern: Pattern, packed: np.ndarray, least_pivot: float = 0.0) -> None:
        self.pattern, self.parts = pattern, list[_Factored]()
        for d, b, c in pattern.blocks(packed):
            inverse, pivots = _inverted(d + np.eye(pattern.width)[..., None, None], least_pivot)
            reach = np.einsum("ijcn,jcnm->icnm", inverse, b)
            schur = c + np.eye(c.shape[-1]) * (1 + _JITTER * np.abs(c)) - (b.mT @ reach).sum(axis=0)
            self.parts.append(_Factored(inverse, pivots, reach, schur, np.linalg.inv(schur)))

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """For (vectors, effects)."""
        found = np.empty(vectors.shape)
        halves = zip(self.parts, self.pattern.halves(vectors), self.pattern.halves(found), strict=True)
        for own, (major, minor), (major_found, minor_found) in halves:
            np.einsum("ijcn,pjcn->picn", own.inverse, major, out=major_found)
            if minor.size:
                left = minor.swapaxes(0, 1) - (major.transpose(1, 2, 0, 3) @ own.reach).sum(axis=0)
                minor_found[:] = (solved := left @ own.schur_inverse).swapaxes(0, 1)
                major_found -= (solved @ own.reach.mT).transpose(2, 0, 1, 3)
        return found

    def log_determinants(self) -> np.ndarray:
        """Of each component, and NaN for one that is not positive."""
        found = np.empty(self.pattern.components)
        for own, bucket in zip(self.parts, self.pattern.buckets, strict=True):
            sign, size = np.linalg.slogdet(own.schur)
            found[bucket.components] = np.log(own.pivots).sum(axis=(0, 2)) + size + np.log(sign)
        return found

    def covariances(self) -> np.ndarray:
        """The entries of the inverse that the rows see: (pairs, rows)."""
        packed = np.empty(self.pattern.entries)
        for own, (d, b, c) in zip(self.parts, self.pattern.views(packed), strict=True):
            b[:], c[:] = -(own.reach @ own.schur_inverse), own.schur_inverse
            d[:] = own.inverse - np.einsum("icnm,jcnm->ijcn", b, own.reach)
        return packed[self.pattern.places]

    def traces(self, changes: np.ndarray) -> np.ndarray:
        """Each fit's tr(H^-1 A H^-1 B), for every two of some packed matrices."""
        pattern, count = self.pattern, len(changes)
        found = np.zeros((pattern.fits, count, count))

        def paired(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            """From two arrays of (components, changes, ...)."""
            return left.reshape(len(left), count, -1) @ right.reshape(len(right), count, -1).mT

        for own, bucket, (d, b, c) in zip(self.parts, pattern.buckets, pattern.blocks(changes), strict=True):
            ratio = np.einsum("ijcn,pjkcn->cpikn", own.inverse, d)
            traces = paired(ratio, ratio.swapaxes(2, 3))
            if bucket.others:
                rest = b - np.einsum("pijcn,jcnm->picnm", d, own.reach)
                turned = np.einsum("ijcn,pjcnm->cpinm", own.inverse, rest)
                traces += 2 * paired(turned, np.moveaxis(rest @ own.schur_inverse, 2, 0))
                ratio = own.schur_inverse @ (c - (b.mT @ own.reach + own.reach.mT @ rest).sum(axis=1))
                traces += paired(ratio.swapaxes(0, 1), ratio.mT.swapaxes(0, 1))
            fits = pattern.fit[bucket.components]
            firsts = np.flatnonzero(np.diff(fits, prepend=-1))
            np.add.at(found, fits[firsts], np.add.reduceat(traces, firsts))
        return found
