"""Says what an open run is going to cost, and which spending limit would let it finish."""

import math
import re
import shlex

from perdure.model.options import MAX_COST
from perdure.model.summary import Summary
from perdure.views.wording import cost_of, dollars

LARGE_USD = 20
_MARGIN = 1.25  # short calls end first, so a projection tends to be low
_LIMIT_IN_A_PAUSE = re.compile(r"(?:pass|needs) --max-cost (\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)")


def spending_of(summary: Summary) -> str:
    """Returns the cost so far, and the projected cost if there is more to come: "$4.00, projected $40.00"."""
    usage = summary.usage
    return cost_of(usage) + (f", projected {dollars(usage.cost_usd + left)}" if (left := _left(summary)) else "")


def cost_alert(summary: Summary) -> str:
    """Returns a sentence if the open calls will take a running run past its limit, or cost much where it has none."""
    if summary.status != "running" or not (left := _left(summary)):
        return ""
    projected, ceiling = summary.usage.cost_usd + left, summary.ceiling
    said = f"This run is projected to cost {dollars(projected)}"
    if ceiling is None or ceiling.max_cost is None:
        return "" if projected <= LARGE_USD else f"{said}, and has no spending limit." if ceiling else f"{said}."
    if projected + ceiling.earlier_cost_usd <= ceiling.max_cost:
        return ""
    earlier = f" after {dollars(ceiling.earlier_cost_usd)} in earlier runs" if ceiling.earlier_cost_usd else ""
    return f"{said}{earlier}, so it will not finish within --max-cost {_figure(ceiling.max_cost)}."


def cost_warning(summary: Summary) -> str:
    """Returns the alert, if there is one, with the commands that act on it."""
    if not (alert := cost_alert(summary)):
        return ""
    run, ceiling = shlex.quote(summary.run_id), summary.ceiling
    lines = [f"warning: {alert}", f"  To pause it: perdure pause {run}"]
    if ceiling and ceiling.max_cost is not None:
        enough = _rounded_up(ceiling.earlier_cost_usd + summary.usage.cost_usd + _MARGIN * _left(summary))
        lines.append(f"  To let it finish: perdure unpause {run} --max-cost {enough}")
    elif ceiling and ceiling.can_be_set:
        lines.append(f"  To set a limit: perdure unpause {run} --max-cost USD")
    return "\n".join(lines)


def next_ceiling(summary: Summary) -> str | None:
    """For a run that has paused at its limit, returns a limit that should see its open calls through.

    The pause names the limit that the next request needs, or in an older run the one reached. Both count earlier runs.
    """
    named = [float(each.replace(",", "")) for each in _LIMIT_IN_A_PAUSE.findall(summary.reason or "")]
    if not (least := max(named, default=0)):
        return None
    if summary.usage.projected_cost_usd is None:
        return _rounded_up(2 * least)
    # A script that makes one call at a time has little queued, and would pause again at once.
    return _rounded_up(max(least + _MARGIN * _left(summary), _MARGIN * least))


def _left(summary: Summary) -> float:
    """Returns what the open calls have yet to cost, or 0 if that is unknown or too little to show."""
    left = (summary.usage.projected_cost_usd or 0) - summary.usage.cost_usd
    return left if left >= 0.0001 else 0.0


def _rounded_up(amount: float) -> str:
    """Keeps two significant digits, and no fraction of a cent."""
    step = 10.0 ** max(math.floor(math.log10(amount)) - 1, -2)
    return _figure(min(math.ceil(round(amount / step, 9)) * step, MAX_COST))


def _figure(amount: float) -> str:
    return f"{amount:.6f}".rstrip("0").rstrip(".")
