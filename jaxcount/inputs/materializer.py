"""formulaic's coding of factors and interactions, on values that are evaluated here."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers import FactorValues, PandasMaterializer

from ..errors import MAX_FACTOR_LEVELS, InputError
from .checks import design_size
from .evaluate import Evaluator, number, with_levels
from .formula import code_of


def refuse_unseen(name: str, values: pd.Categorical, known: Sequence[Any], simulated: bool = False) -> pd.Categorical:
    """It gives the values with the known levels."""
    if ((found := with_levels(values, known)).codes < 0).any():
        listed, unseen = ", ".join(map(repr, list(known)[:20])), values[found.codes < 0].tolist()[0]
        lacking = "the first replicates lacked" if simulated else "this fit never saw"
        advice = " Declare every level, in a pd.Categorical or as C(name, levels=[...])." if simulated else ""
        if isinstance(unseen, float) and isinstance(known[0], str):
            advice += " To keep a code's spelling, read it as text, or name it in read's by=."
        raise InputError(f"{name!r} has the level {unseen!r}, which {lacking}. Its levels are {listed}.{advice}")
    return found


def _width(values: Any) -> int:
    return len(values) if isinstance(values, dict) else math.prod(np.shape(values)[1:])


class Materializer(PandasMaterializer):
    """It refuses unseen levels and oversized designs before it builds them.

    Its parameters are an ``evaluator`` and, for new rows, the ``coding`` of the fitted ones.
    """

    INTERFACE_EXPLICIT_OVERRIDES = False

    def _init(self) -> None:
        self.levels: dict[str, pd.Categorical] = {}
        # The factors that are True or False.
        self.switches: set[str] = set()
        self._evaluator: Evaluator = self.params["evaluator"]
        self._like = self.params["coding"]

    def _evaluate_factor(self, factor: Any, spec: Any, drop_rows: Any) -> Any:
        self._factor = factor
        found = super()._evaluate_factor(factor, spec, drop_rows)
        if found.metadata.kind.value == "categorical":
            values = self.levels[factor.expr] = pd.Categorical(found.values.__wrapped__)
            if (count := len(values.categories)) > MAX_FACTOR_LEVELS:
                raise InputError(
                    f"The factor {factor.expr!r} has {count:,} levels, and the limit is {MAX_FACTOR_LEVELS:,}. "
                    "Is it a number stored as text? For an intercept in each level, leave it out and name it in "
                    "absorb=. To fit each level apart, use by=."
                )
            design_size(self.nrows, count - 1, f"The factor {factor.expr!r}")
            if (values.codes < 0).any():
                raise InputError(f"The factor {factor.expr!r} gives some rows no level. Give every row one.")
            if self._like and (known := self._like.levels.get(factor.expr)) is not None:
                self.levels[factor.expr] = refuse_unseen(factor.expr, values, known, self._like.simulated)
        return found

    def _lookup(self, name: str) -> Any:
        return self._typed(name, self._evaluator.table[name], self._evaluator.kinds.get(name) is bool), set()

    def _evaluate(self, expr: str, metadata: Any, spec: Any) -> Any:
        try:
            values = self._evaluator.value(code_of(self._factor))
        except InputError:
            raise
        except Exception as error:
            # A term is the user's own code, and can fail in any way.
            raise InputError(f"Cannot evaluate {expr}: {str(error).rstrip('.')}.") from None
        if isinstance(values, FactorValues | dict):
            return values, set()
        values = values if isinstance(values, pd.Series) else np.asarray(values)
        values = np.full(self.nrows, values) if not values.ndim and values.dtype.kind in "fiub" else values
        if values.shape[:1] != (self.nrows,) or values.ndim > 2 or values.dtype.kind in "cmM":
            raise InputError(f"The term {expr} must give a number or a level for each row.")
        if values.dtype.kind in "OU":
            return self._evaluator.as_factor(values), set()
        return self._typed(expr, number(values), values.dtype == bool), set()

    def _typed(self, name: str, values: Any, logical: bool) -> Any:
        """True and False are two levels, but stay numbers so that an effect can be a derivative."""
        if not (name in self._like.switches if self._like else logical):
            return values
        self.switches.add(name)
        return FactorValues(values, kind="numerical", spans_intercept=True)

    def _get_scoped_terms(self, terms: Any, ensure_full_rank: bool = True) -> Any:
        def columns(factor: Any, reduced: bool) -> int:
            if factor.expr in self.levels or factor.expr in self.switches:
                return (2 if factor.expr in self.switches else len(self.levels[factor.expr].categories)) - reduced
            return _width(self.factor_cache[factor.expr].values) - reduced

        # Scoping a term takes twice as long for each factor in it.
        for term in terms:
            spanning = sum(self.factor_cache[factor.expr].metadata.spans_intercept for factor in term.factors)
            design_size(self.nrows, 2 ** (spanning - 1), f"The term {term}")
        found, width = [], 0
        for term, scopes in super()._get_scoped_terms(terms, ensure_full_rank):
            width += sum(math.prod(columns(own.factor, own.reduced) for own in scope.factors) for scope in scopes)
            design_size(self.nrows, width, f"The formula, up to its term {term},")
            found.append((term, scopes))
        return found

    def _encode_evaled_factor(self, factor: Any, spec: Any, drop_rows: Any, reduced_rank: bool = False) -> Any:
        if factor.expr in self.switches:
            on = np.asarray(factor.values.__wrapped__)
            return {factor.expr: on} if reduced_rank else {f"{factor.expr}[False]": 1 - on, f"{factor.expr}[True]": on}
        if factor.expr not in self.levels:
            return super()._encode_evaled_factor(factor, spec, drop_rows, reduced_rank)
        # Let formulaic code each level once, and not each row.
        values = self.levels[factor.expr]
        each = pd.Series(pd.Categorical.from_codes(np.arange(len(values.categories)), dtype=values.dtype))
        table = super()._encode_evaled_factor(
            factor.replace(values=FactorValues(each, factor.metadata)), spec, drop_rows, reduced_rank
        )

        def spread(coded: np.ndarray) -> np.ndarray:
            dummy = coded.max() == 1 == np.count_nonzero(coded)
            return values.codes == int(coded.argmax()) if dummy else coded[values.codes]

        return {name: spread(np.asarray(coded, float)) for name, coded in table.items()}

    def _encode_constant(self, value: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any) -> Any:
        return np.broadcast_to(float(value), self.nrows)

    def _get_columns_for_term(self, factors: Any, spec: Any, scale: float = 1) -> Any:
        # formulaic would copy a lone factor's columns twice over.
        if len(factors) == 1 and scale == 1:
            return dict(factors[0])
        return super()._get_columns_for_term(factors, spec, scale)

    def _combine_columns(self, cols: Any, spec: Any, drop_rows: Any) -> Any:
        return [values for _, values in cols]
