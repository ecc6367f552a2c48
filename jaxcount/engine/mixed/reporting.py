"""From the Cholesky factors that are solved for to the SDs and correlations that are reported."""

import numpy as np

from ...core.blocks import COMPLEX_STEP
from ...core.layout import Layout
from ...core.status import Status
from ..estimates import CoefStatus, Estimates

# A correlation this near 1 is 1.
_PERFECT = 1e-12


def reported_coordinates(layout: Layout, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients with SDs and correlations in their places, and the Jacobian of that."""
    values, jacobian = theta.copy(), np.tile(np.eye(layout.size), (len(theta), 1, 1))
    for block in layout.random_blocks:
        own = theta[:, block.span]
        values[:, block.span] = block.sds_and_correlations(own)
        stepped = block.sds_and_correlations(own[:, None] + 1j * COMPLEX_STEP * np.eye(block.width))
        jacobian[:, block.span, block.span] = stepped.imag.mT / COMPLEX_STEP
    return values, jacobian


def ranges(layout: Layout) -> np.ndarray:
    """The least and the greatest value of each reported coefficient."""
    ends = np.tile([[-np.inf], [np.inf]], layout.size)
    for block in layout.random_blocks:
        ends[:, block.span] = np.transpose([(0, np.inf) if j == k else (-1, 1) for j, k in block.term.entries])
    return ends


def scaled_with(layout: Layout, part: str) -> np.ndarray:
    """The coefficients that grow with a part's SDs when those run to infinity."""
    names = {part, *(term.name for term in layout.random if term.part == part)}
    return layout.by_coefficient(lambda block: block.name in names or (block is layout.thresholds and part == "count"))


def _report_runaways(layout: Layout, out: Estimates) -> None:
    """An SD that is held away from 0 is infinite, and only the ratios of its part's coefficients to it are known."""
    for block in layout.random_blocks:
        away = ((out.state[:, block.span] == CoefStatus.VANISHED) & (out.theta[:, block.span] != 0)).any(axis=1)
        cells = away[:, None] & scaled_with(layout, block.term.part) & (out.state == CoefStatus.VANISHED)
        out.state[cells], out.params[cells], out.status[away] = CoefStatus.INFINITE, np.nan, Status.SEPARATED
        out.params[away, block.span.start] = np.inf if block.width == 1 else np.nan


def report(layout: Layout, out: Estimates) -> None:
    _report_runaways(layout, out)
    values, jacobian = reported_coordinates(layout, out.theta)
    out.covariance[:] = jacobian @ out.covariance @ jacobian.mT
    for block in layout.random_blocks:
        span, (j, k) = block.span, np.transpose(block.term.entries)
        own, state = values[:, span], out.state[:, span]
        spent, endless = state[:, k] == CoefStatus.VANISHED, (state == CoefStatus.INFINITE).any(axis=1)
        zero = (own[:, j] == 0) | (own[:, k] == 0)
        # With three effects or more, the matrix can be singular though no correlation is 1.
        perfect = (j != k) & (np.abs(own) > 1 - _PERFECT)
        perfect[:, -1] |= spent.any(axis=1) & ~(zero | perfect).any(axis=1)
        gone = zero & spent.any(axis=1, keepdims=True)
        state[:] = np.select([gone, perfect], [CoefStatus.VANISHED, CoefStatus.AT_BOUND], CoefStatus.ESTIMATED)
        state[endless] = CoefStatus.INFINITE
        out.theta[:, span], out.recession_direction[:, span] = own, 0
        limit = np.where(np.isinf(out.params[:, span]) & (block.width == 1), np.inf, np.nan)
        out.params[:, span] = np.where(endless[:, None], limit, np.where(gone & (j != k), np.nan, own))
