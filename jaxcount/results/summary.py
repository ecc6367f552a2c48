"""Results as text for people to read."""

import textwrap

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..families.names import in_words
from ..families.ordinal import Ordinal
from ..inputs.formula import at_zero_part
from ..inputs.model import Model
from ..options import COLUMN_OPTIONS
from .fitted import FittedModel

WIDTH = 100


class Text(str):
    """A string that shows itself unquoted at a prompt and in a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def number(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e5 or value == 0 else f"{value:.3e}"


def p_value(value: float) -> str:
    return "" if np.isnan(value) else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def p_clause(value: float) -> str:
    return "p < 0.0001" if value < 1e-4 else f"p = {value:.3f}" if 0.045 < value < 0.055 else f"p = {value:.2g}"


def with_interval(estimate: float, low: float, high: float) -> str:
    """With the decimals that show the interval's width to two figures, as in "1.003 (0.993 to 1.013)"."""
    known = [value for value in (low, estimate, high) if np.isfinite(value)]
    width = np.ptp(known) if known else 0
    decimals = int(np.clip(np.ceil(-np.log10(2 * width)) + 1, 2 * (width < 100), 6)) if width else 2

    def shown(value: float) -> str:
        if value == 0 or np.isinf(value):
            return f"{value:z.0f}".replace("inf", "\N{INFINITY}")
        # A ratio's low end may be far nearer to 0 than the interval is wide.
        plain = 10.0**-decimals <= abs(value) < 1e7 or (low < 0 and abs(value) < 1)
        return f"{value:z,.{decimals}f}" if plain else f"{value:.2g}"

    return shown(estimate) + ("" if np.isnan([low, high]).any() else f" ({shown(low)} to {shown(high)})")


def how_inferred(model: Model, level: float = 0.95) -> str:
    """For a methods section."""
    cov = model.options.cov
    errors = {"model": "the observed information", "sandwich": "the HC0 sandwich", "cluster": "the cluster sandwich"}
    if model.small_sample:
        errors = {
            "model": "the observed information, with Student's t where a dispersion is estimated",
            "sandwich": "the HC2 sandwich, with Satterthwaite's degrees of freedom",
            "cluster": "the CR2 cluster sandwich, with Bell and McCaffrey's degrees of freedom",
        }
    errors["hac"] = "Newey and West's sandwich" + ", widened for its bias under an autoregression" * model.small_sample
    if model.penalty and model.small_sample:
        return f"Tests and {100 * level:g}% intervals are from the penalised likelihood ratio."
    if model.bars and model.small_sample:
        errors["model"] = "the observed information, with Satterthwaite's degrees of freedom for the random effects"
    return (
        f"Intervals are {100 * level:g}% Wald intervals from {errors[cov]}. An infinite estimate has a likelihood "
        f"ratio test and a profile limit{', on 2 degrees of freedom' * model.small_sample}."
    )


def family_title(fitted: FittedModel) -> str:
    name = in_words(fitted.data.model.family)
    if (link := fitted.data.model.link) not in (None, "logit"):
        name = f"{name.replace('proportional odds', 'ordinal')} {link}"
    return name[0].upper() + name[1:]


def how_fitted(fitted: FittedModel, screened: bool = False) -> str:
    """A sentence for a methods section."""
    model = fitted.data.model
    outcomes = list(dict.fromkeys(fitted.data.outcomes))
    of = " and ".join(outcomes) if len(outcomes) < 3 else f"each of {len(outcomes):,} outcomes"
    start, zero = (own.strip("| ") for own in at_zero_part(model.formula))
    terms = start.partition("~")[2].strip()
    if fitted.data.source is None:
        terms = ", ".join(fitted.data.names["count"])
    elif screened:
        terms = f"{terms.rpartition(' + ')[0]} and each screened column in turn"
    given = {"zero part": zero or model.zero, "dispersion": model.dispersion} if fitted.data.source else {}
    given |= {option.replace("_", " "): getattr(model, option) for option in COLUMN_OPTIONS}
    given |= {"absorbed": ", ".join(model.absorb or ())}
    settings = "; ".join(f"{what}: {str(value).lstrip('~ ')}" for what, value in given.items() if value)
    way = (
        "quasi-likelihood"
        if model.options.scale
        else "maximum likelihood" + " with Firth's penalty" * bool(model.penalty)
    )
    if model.correlation:
        way = f"generalized estimating equations with an {model.correlation} working correlation"
    terms += f" ({settings})" * bool(settings)
    return f"{family_title(fitted)} regression of {of} on {terms}, fitted by {way}."


def zero_event(fitted: FittedModel) -> str:
    """What a zero part gives the probability of."""
    family = fitted.layout.family
    if family.zero_link and family.zero_link.name == "cloglog":
        return "count above zero"
    return "structural zero" if family.inflated else "zero"


def _heading(fitted: FittedModel, part: str) -> str:
    family = fitted.layout.family
    if isinstance(family, Ordinal) and part in ("count", "nominal"):
        scale = "log odds" if family.curve.measure else f"{family.curve.name} scale, positive in favour"
        towards = "going on to a higher level" if family.sequential else "a higher level"
        slopes = "Slopes for each threshold" if part == "nominal" else "Slopes"
        return f"{slopes} ({scale} of {towards})"
    if part == "zero" and family.zero_link:
        return f"Zero part ({family.zero_link.name} of the probability of a {zero_event(fitted)})"
    if family.components > 1:
        kind, number = (part[:-1], part[-1]) if part[-1].isdigit() else (part, "1")
        what = {"count": "log mean", "weight": "log odds against component 1"}.get(kind, kind)
        return f"Component {number}: {what}"
    if part in ("random", "zero_random"):
        return "Random effects" + " of the zero part" * (part != "random")
    if part == "count":
        return f"Count part ({family.link} link)" if family.counts else "Mean"
    return part.capitalize() + {"threshold": "s"}.get(part, " (log scale)" if part in fitted.layout.designs else "")


def _of_design(fitted: FittedModel, glance: pd.Series) -> list[str]:
    model, lines = fitted.data.model, []
    if model.absorb and glance.n_absorbed > 0:
        lines.append(f"Absorbed: {', '.join(model.absorb)} ({glance.n_absorbed:,.0f} intercepts)")
        if glance.n_levels_aside:
            lines.append(
                f"Set aside: {glance.n_levels_aside:,.0f} levels with no events, in {glance.n_rows_aside:,.0f} rows"
            )
    if fitted.data.step is not None:
        lines.append(f"One step of time: {fitted.data.step}")
    if model.correlation and np.isfinite(glance.correlation):
        lines.append(f"GEE with an {model.correlation} working correlation of {glance.correlation:.3f}")
    if model.penalty:
        lines.append(
            "Firth's penalty" + ". Tests and intervals are from the penalised likelihood." * model.small_sample
        )
    return lines


def describe(fitted: FittedModel, glance: pd.Series, tidy: pd.DataFrame, level: float, notes: list[str]) -> Text:
    model = fitted.data.model
    settings = ("zero", "dispersion", "nominal", *COLUMN_OPTIONS)
    lines = [f"{model.family} regression of {fitted.data.outcomes[0]}"]
    if fitted.data.source is not None:
        given = [f"{name}: {getattr(model, name)}" for name in settings if getattr(model, name)]
        lines.append("; ".join([model.formula, *given]))
    dropped = f" ({glance.n_dropped:,} rows dropped for missing values)" if glance.n_dropped else ""
    measures = {"log-likelihood": glance.loglik, "AIC": glance.aic, "BIC": glance.bic, "scale": glance.scale}
    found = [f"{name} {value:.6g}" for name, value in measures.items() if np.isfinite(value)]
    lines.append(", ".join([f"n = {glance.n_obs:,}{dropped}", f"k = {glance.k}", *found]))
    lines += _of_design(fitted, glance)
    if model.cov == "hac":
        widened = ". Tests and intervals allow for their bias." if model.small_sample else ""
        lines.append(f"Standard errors: Newey-West, {glance.lags:.0f} lags{widened}")
    elif model.options.cov != "model":
        clusters = f" ({glance.n_clusters:.0f} clusters)" if glance.n_clusters > 0 else ""
        correction = ", corrected for leverage" if model.small_sample else ""
        lines.append(f"Standard errors: {model.options.cov}{clusters}{correction}")
    elif nodes := fitted.estimates.nodes[0]:
        integral = "Laplace's approximation" if nodes == 1 else f"adaptive quadrature with {nodes} nodes"
        lines.append(f"Random effects: {integral}. Slopes are conditional on them.")
    elif (fitted.estimates.widening > 1).any():
        cause = "the dispersion being estimated" if fitted.layout.dispersions else "how few the rows are"
        lines.append(f"Tests and intervals allow for {cause}.")
    for paragraph in [f"Status: {glance.status}. {glance.message.removeprefix('Converged.').strip()}", *notes]:
        lines += textwrap.wrap(paragraph, WIDTH)
    if glance.status == "degenerate":
        return Text("\n".join(lines))

    if (components := fitted.layout.family.components) > 1:
        weights = softmax(np.r_[0, fitted.estimates.theta[0, 1 - components :]])
        lines.append(f"Weights of the components: {', '.join(map('{:.3f}'.format, weights))}")
    students, percent = np.isfinite(tidy.df), f"{100 * level:g}%"
    df = (
        {"df": [f"{round(value, 1):,.10g}" if np.isfinite(value) else "" for value in tidy.df]}
        if students.any()
        else {}
    )
    cells = pd.DataFrame(
        {
            "estimate": [number(value) or "NaN" for value in tidy.estimate],
            "std error": tidy.std_error.map(number),
            "t" if df else "z": ["" if np.isnan(value) else f"{value:.2f}" for value in tidy.statistic],
            **df,
            "p": tidy.p_value.map(p_value),
            f"{percent} low": tidy.conf_low.map(number),
            f"{percent} high": tidy.conf_high.map(number),
        }
    )
    header, *rows = cells.set_axis(list(tidy.term)).to_string(col_space=10).split("\n")
    for part in tidy.part.unique():
        lines += ["", _heading(fitted, part), header, *(row.rstrip() for row in np.array(rows)[tidy.part == part])]
    return Text("\n".join(lines))
