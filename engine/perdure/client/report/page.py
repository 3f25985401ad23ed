"""Fills in the report's templates, which escape all text."""

import heapq
import shlex
import time
from datetime import UTC, datetime

import jinja2

from perdure.client.report.content import Content
from perdure.client.report.excerpts import Allowance
from perdure.client.report.outline import MOST_OTHER_CHANGES, Outline
from perdure.client.report.spending import spending_of
from perdure.client.report.timeline import timeline
from perdure.common.text import counted, one_line, printable, without_middle
from perdure.common.values import Json, JsonObject, parse_json, readable_json
from perdure.model.plan import Plan
from perdure.model.summary import Summary
from perdure.store.runs import RunRow
from perdure.views import wording
from perdure.views.next_steps import needs_of

_MOST_LOGS, _MOST_EXPENSIVE = 200, 10
_FOR_RESULT, _FOR_ARGS = 2_000_000, 500_000


def render(
    plan: Plan, row: RunRow, summary: Summary, outline: Outline, logs: list[JsonObject], content: Content | None
) -> str:
    """Returns the page. It is the plain report if `content` is None."""
    calls, end = outline.calls, row.ended_at or time.time()
    paid = (call for call in calls if call.usage.cost_usd)
    result, args = Allowance(_FOR_RESULT), Allowance(_FOR_ARGS)
    environment = _environment()
    # As globals, they reach the macros that one template imports from another.
    environment.globals |= {"outline": outline, "content": content, "run": shlex.quote(summary.run_id), "end": end}
    page = environment.get_template("page.html").render(
        plan=plan,
        summary=summary,
        started_at=row.started_at,
        needs=needs_of(summary),
        timeline=timeline(calls, row.started_at, end),
        spending=spending_of(calls, end),
        most_other_changes=MOST_OTHER_CHANGES,
        most_expensive=heapq.nlargest(_MOST_EXPENSIVE, paid, key=lambda call: call.usage.cost_usd)
        if len(calls) > _MOST_EXPENSIVE
        else [],
        result=result.take(summary.result if summary.has_returned else summary.checkpoint),
        is_result_cut=result.has_cut,
        args=args.take(parse_json(plan.args_json or "null")),
        are_args_cut=args.has_cut,
        logs=logs[-_MOST_LOGS:],
        log_count=len(logs),
    )
    return printable(page)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perdure.client.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "argument": lambda text: "-- " * text.startswith("-") + shlex.quote(text),
        "columns": _columns,
        "cost": wording.cost_of,
        "counted": counted,
        "cut": without_middle,
        "dollars": wording.dollars,
        "duration": wording.duration,
        "figure": "{:,}".format,
        "json": readable_json,
        "line": one_line,
        "moment": lambda at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC",
    }
    return environment


def _columns(items: list[Json]) -> list[str]:
    """Returns the fields of records that are alike and short enough for a table, or none if these are not."""
    names = [*items[0]] if isinstance(items[0], dict) else []
    fits = len(names) <= 5 and all(
        isinstance(item, dict)
        and [*item] == names
        and not any(isinstance(cell, dict | list) or len(str(cell)) > 80 for cell in item.values())
        for item in items
    )
    return names if fits else []
