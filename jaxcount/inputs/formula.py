"""Split a formula into its outcome and parts, and find the columns that they read.

formulaic does the algebra of terms. It sees each name and call only as an identifier of ours, so none can be confused.
"""

import ast
import keyword
import re
from collections.abc import Callable, Container, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from formulaic import Formula, SimpleFormula
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Factor, Term

from ..errors import MAX_COLUMNS, InputError
from . import expressions
from .expressions import hidden, shown

_NAME, _CODE = "n", "c"
# Pairs of terms that one operator may multiply. Some coincide, and some may be taken out again.
_MOST_PRODUCTS = 50 * MAX_COLUMNS


class Bar(NamedTuple):
    """One ``(effects | group)``. A nested group gives one for each of its levels of nesting."""

    part: str
    effects: SimpleFormula
    # The columns whose combinations are its levels.
    group: tuple[str, ...]
    correlated: bool


class Parsed(NamedTuple):
    outcome: SimpleFormula | None
    count: SimpleFormula
    zero: SimpleFormula | None
    without_zero: str
    # From cbind(successes, failures).
    trials: SimpleFormula | None
    # The terms after a minus sign.
    removed: tuple[Term, ...]
    bars: tuple[Bar, ...]


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    """The formula's pieces with their places. A call is one piece, and so is code in braces."""
    start, depth, pieces = 0, 0, list(expressions.PIECES.finditer(text))
    for piece in pieces:
        after, named = text[piece.end() :].lstrip()[:1], re.match(r"[^\W\d]", piece[0])
        if depth or start < piece.start() or piece[0] == "{":
            depth += (piece[0] in "([{") - (piece[0] in ")]}")
        if not depth and not (after in ("(", "[") and (named or start < piece.start())):
            yield start, text[start : piece.end()]
            start = piece.end()
    if start < len(text):
        raise ValueError("A bracket is never closed.")


def _masked(token: str) -> str:
    if token in expressions.OUR_SPELLING and not token[0].isalpha():
        raise expressions.not_ours(token)
    if token[0] == "`" and len(token) > 1:
        return f" {hidden(_NAME + token[1:-1])} "
    if re.fullmatch(r"[\w.]+", token) and not re.fullmatch(r"[0-9.]+", token):
        return f" {hidden(_NAME + token)} "
    if token[0] == "{" or (token[-1] in ")]" and len(token) > 1):
        return f" {hidden(_CODE + expressions.standard(token[1:-1] if token[0] == '{' else token))} "
    return token


class _Operators(DefaultOperatorResolver):
    """formulaic's, but they refuse a vast expansion before making it, and keep what is subtracted."""

    def __init__(self) -> None:
        super().__init__()
        self.removed: list[Term] = []

    @property
    def operators(self) -> list[Any]:
        found = super().operators
        product = next(partial(_product, own._to_terms) for own in found if own.symbol == ":")
        for own in found:
            if own.symbol in ("*", ":", "/"):
                own._to_terms = partial(_product, own._to_terms)
            elif own.symbol in ("**", "^"):
                own._to_terms = partial(_power, product)
            elif own.symbol == "-":
                own._to_terms = partial(self._minus, own._to_terms)
        return found

    def _minus(self, subtract: Callable[..., Any], *sides: Any) -> Any:
        self.removed += sides[-1]
        return subtract(*sides)


def _product(multiply: Callable[..., Any], left: Any, right: Any) -> Any:
    if len(left) * len(right) > _MOST_PRODUCTS or len(found := multiply(left, right)) > 2 * MAX_COLUMNS:
        raise InputError(
            f"The formula has more terms than the limit of {MAX_COLUMNS:,} columns. Use fewer interactions."
        )
    return found


def _power(product: Callable[..., Any], terms: Any, power: Any) -> Any:
    if len(power) != 1 or not (times := str(next(iter(power)))).isdecimal():
        raise ValueError("Terms are crossed a whole number of times. For arithmetic, write I(...).")
    if len(terms) == 1:
        name = shown(str(next(iter(terms))))[1:]
        raise InputError(f"In a formula, a power crosses terms, so it leaves {name} as it is. Write I({name}^{times}).")
    found = terms
    for _ in range(min(int(times), len(terms)) - 1):
        found = product(found, terms)
    return found


def _unmasked(terms: Iterable[Term], codes: Container[str]) -> SimpleFormula:
    def factor(own: Factor) -> Factor:
        if own.eval_method.value == "literal":
            return own
        kind, text = shown(own.expr)[0], shown(own.expr)[1:]
        # Factors are told apart by their text, so a column called 1 or log(x) keeps its backticks.
        if kind == _NAME and text in codes:
            kind, text = _CODE, f"`{text}`"
        return Factor(text, eval_method="lookup" if kind == _NAME else "python")

    return SimpleFormula([Term(map(factor, term.factors)) for term in terms], _ordering="none")


def code_of(factor: Any) -> ast.expr | None:
    return expressions.tree(factor.metadata.get("code", factor.expr)) if factor.eval_method.value == "python" else None


def is_offset(term: Any) -> bool:
    marked = [factor.eval_method.value == "python" and factor.expr.startswith("offset(") for factor in term.factors]
    if any(marked) and len(marked) > 1:
        raise InputError(f"offset(...) must be a term of its own, not part of {term}.")
    return any(marked)


def _alone(node: ast.expr) -> SimpleFormula:
    name = expressions.column_name(node, ()) if isinstance(node, ast.Name) else None
    factor = Factor(name or expressions.spelling(node), eval_method="lookup" if name else "python")
    return SimpleFormula([Term([factor])], _ordering="none")


def _with_trials(outcome: SimpleFormula) -> tuple[SimpleFormula, SimpleFormula | None]:
    match code_of(outcome[0].factors[0]):
        case ast.Call(func=ast.Name(id="cbind"), args=[successes, failures], keywords=[]):
            match failures:
                # New rows then need no outcome.
                case ast.BinOp(left=trials, op=ast.Sub(), right=same) if ast.dump(same) == ast.dump(successes):
                    return _alone(successes), _alone(trials)
            return _alone(successes), _alone(ast.BinOp(successes, ast.Add(), failures))
    return outcome, None


def _grouping_column(factor: Factor, text: str) -> str:
    match code_of(factor):
        case None if factor.eval_method.value == "lookup":
            return factor.expr
        case ast.Call(args=[ast.Name() as column]) as call if (
            expressions.function_name(call) in expressions.FACTOR_CALLS
        ):
            return str(expressions.column_name(column, ()))
    raise InputError(f"In ({text}), the group must be a column, or columns joined by ':' or '/'.")


def _bars(tokens: list[str], part: str) -> Iterator[Bar]:
    """From what is between the parentheses."""
    text, (bar, *others) = "".join(tokens), (place for place, token in enumerate(tokens) if token in ("|", "||"))
    left, right = "".join(tokens[:bar]), "".join(tokens[bar + 1 :])
    if others or {"~", "."} & {*tokens} or not (left.strip() and right.strip()):
        raise InputError(f"Cannot read ({text}). Random effects are written (1 | site), (1 + t | id) or (1 + t || id).")
    effects, groups = _parse(left, ()).count, [term for term in _parse(right, ()).count if str(term) != "1"]
    if not (effects and groups) or any(map(is_offset, effects)):
        raise InputError(f"({text}) needs an intercept or covariates before the bar, and a grouping column after it.")
    for term in groups:
        yield Bar(part, effects, tuple(_grouping_column(own, text) for own in term.factors), tokens[bar] == "|")


def _without_bars(tokens: list[tuple[int, str]]) -> tuple[list[tuple[int, str]], list[Bar]]:
    """A bar inside parentheses is a random effect, and one outside begins the zero part."""
    kept: list[tuple[int, str]] = []
    bars, opened, part = list[Bar](), list[int](), "count"
    for number, (start, token) in enumerate(tokens):
        kept.append((start, token))
        if re.fullmatch(r"(diag|us|ar1|cs|toep)\([^()]*\|[^()]*\)", token):
            raise InputError(f"Cannot read {token}. Write (1 + t | id) for correlated effects, or (1 + t || id).")
        part = "zero" if token == "|" and not opened else part
        opened += [len(kept) - 1] * (token == "(")
        low = opened.pop() if token == ")" and opened else len(kept)
        if {"|", "||"} & {*(inside := [own for _, own in kept[low + 1 : -1]])}:
            before = [place for place in range(low) if kept[place][1].strip()][-1:]
            after = next((own for _, own in tokens[number + 1 :] if own.strip()), "+")
            if opened or after not in "+-|" or any(kept[place][1] not in "+~|" for place in before):
                raise InputError(f"The random effect ({''.join(inside)}) must be a term of its own, added with '+'.")
            bars += _bars(inside, part)
            added = before and kept[before[0]][1] == "+"
            kept[before[0] if added else low :] = [] if added else [(start, "1")]
    return kept, bars


@lru_cache(256)
def _parse(text: str, columns: tuple[str, ...]) -> Parsed:
    (tokens, bars), operators = _without_bars(list(_tokens(text))), _Operators()
    masked = [_masked(token) for _, token in tokens]
    available = {"__formulaic_variables_available__": [hidden(_NAME + name) for name in columns]}
    whole = Formula("".join(masked), _parser=DefaultFormulaParser(operator_resolver=operators), _context=available)
    codes = {"1", *(shown(own.strip())[1:] for own in masked if own.startswith(f" {hidden(_CODE)[:3]}"))}
    outcome, trials, right = None, None, whole
    if not isinstance(whole, SimpleFormula):
        outcome, right = (whole.lhs, whole.rhs) if "lhs" in whole else (None, whole.root)
    if outcome is not None:
        if not isinstance(outcome, SimpleFormula) or [len(term.factors) for term in outcome] != [1]:
            raise InputError(
                f"The formula {text!r} needs one outcome before '~'. For several, use fit_many's outcomes=. "
                "For arithmetic, write I(...)."
            )
        outcome, trials = _with_trials(_unmasked(outcome, codes))
    sides = [right] if isinstance(right, SimpleFormula) else right
    if len(sides) > 2:
        raise InputError(f"The formula {text!r} has more than one '|'. Give a dispersion formula as dispersion=.")
    count, zero = (*(_unmasked(side, codes) for side in sides), None)[:2]
    removed = tuple(_unmasked(operators.removed, codes))
    if any(map(is_offset, removed)):
        raise InputError("An offset cannot be subtracted. Write + offset(-x).")
    for term in (term for part in (outcome, trials, count, zero) for term in part or ()):
        for code in filter(None, map(code_of, term.factors)):
            expressions.refuse_unknown_functions(code)
    bar = next((start for start, token in tokens if token == "|"), None)
    return Parsed(outcome, count, zero, text if bar is None else text[:bar].rstrip(), trials, removed, tuple(bars))


def parse(text: str, columns: tuple[str, ...]) -> Parsed:
    if not isinstance(text, str):
        raise InputError(f"A formula is text such as 'y ~ x', not a {type(text).__name__}. The data comes second.")
    try:
        return _parse(text, columns if "." in text else ())
    except InputError:
        raise
    except Exception as error:
        # formulaic lets out errors of many kinds.
        reason = re.sub(r"_\w+_jc", lambda found: shown(found[0])[1:], str(getattr(error, "msg", error)).split("\n")[0])
        hint = "Write a random effect as (1 | site)." if "`|" in reason else "Put a name with spaces in `backticks`."
        raise InputError(f"Cannot read the formula {text!r}: {reason.rstrip('.')}. {hint}") from None


def parse_part(text: str, part: str, columns: tuple[str, ...]) -> SimpleFormula:
    parsed = parse(text, columns)
    if parsed.outcome is not None or parsed.zero is not None:
        raise InputError(f"The {part} formula has only a right-hand side, such as '~ age + site'.")
    if parsed.bars and part != "zero":
        raise InputError(f"Random effects go in the count part or the zero part, and not in the {part} formula.")
    return parsed.count


def at_zero_part(text: str) -> tuple[str, str]:
    """The formula up to the bar before its zero part, and from there on."""
    depth, end = 0, len(text)
    for place, token in _tokens(text):
        depth += (token == "(") - (token == ")")
        end = min(end, place) if token == "|" and not depth else end
    return text[:end], text[end:]


def with_term(text: str, column: str) -> str:
    """The formula with this column last in its count part."""
    start, zero = at_zero_part(text)
    name = column if str(column).isidentifier() and not keyword.iskeyword(column) else f"`{column}`"
    return f"{start.rstrip()} + {name} {zero}".rstrip()


def as_written(factor: Any) -> str:
    """Text that parses to this factor."""
    if factor.eval_method.value == "lookup":
        return factor.expr if factor.expr.isidentifier() else f"`{factor.expr}`"
    plain = factor.eval_method.value == "literal" or re.fullmatch(r"[\w.]+\([^()]*\)|`[^`]*`", factor.expr)
    return factor.expr if plain else f"{{{factor.expr}}}"


def factor_variables(factor: Any, columns: Container[str]) -> list[str]:
    """The columns that a factor reads, and the names in it that can only be missing columns."""
    if (code := code_of(factor)) is not None:
        return list(dict.fromkeys(expressions.columns_in(code, columns)))
    return [factor.expr] if factor.eval_method.value == "lookup" else []


def factors_of(terms: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(factor for term in terms for factor in term.factors))


def codes_of(terms: Iterable[Any]) -> list[ast.expr]:
    return [code for factor in factors_of(terms) if (code := code_of(factor)) is not None]


def variables(terms: Iterable[Any], columns: Container[str]) -> list[str]:
    return list(dict.fromkeys(name for factor in factors_of(terms) for name in factor_variables(factor, columns)))
