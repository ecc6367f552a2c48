"""The pictures by name."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from matplotlib.figure import Figure

from ..core.status import Status
from ..errors import InputError, check_options, unknown
from ..results.fitted import FittedModel
from . import counts, fitted
from .caterpillar import caterpillar

_MOST_FITS = 12
_KINDS: dict[str, Callable[..., Figure]] = {
    picture.__name__: picture
    for picture in (counts.poch, counts.difference, counts.rootogram, fitted.qq, fitted.mean, fitted.coefficients)
} | {"caterpillar": caterpillar}


def draw(kind: str, count: int, fits: Iterable[tuple[str, FittedModel]], options: Mapping[str, Any]) -> Figure:
    if kind not in _KINDS:
        raise unknown("kind of plot", kind, [*_KINDS, "curve", "funnel", "forest", "heatmap", "poch_grid"])
    check_options(_KINDS[kind], options, f"option of the {kind} plot")
    if count > _MOST_FITS:
        raise InputError(f"A picture shows at most {_MOST_FITS} fits, not {count:,}. Choose some with select().")
    if not (usable := [(name, fitted) for name, fitted in fits if fitted.estimates.status[0] < Status.NOT_CONVERGED]):
        raise InputError("No fit has estimates to draw.")
    return _KINDS[kind](usable, **options)
