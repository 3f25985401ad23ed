"""Publishes a run's details and search attributes for the Temporal UI."""

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from perdure.common.text import within_bytes
from perdure.model import names
from perdure.model.labels import as_pairs
from perdure.replay.core.run import Run
from perdure.views import markdown

_NAME = SearchAttributeKey.for_keyword(names.NAME_ATTRIBUTE)
_STATUS = SearchAttributeKey.for_keyword(names.STATUS_ATTRIBUTE)
_PHASE = SearchAttributeKey.for_keyword_list(names.PHASE_ATTRIBUTE)
_LABELS = SearchAttributeKey.for_keyword_list(names.LABELS_ATTRIBUTE)
# An attribute has room for 2 KB, escapes included.
_MOST_PHASES, _PHASE_BYTES = 5, 100


class Display:
    def __init__(self, run: Run) -> None:
        self._run, meta = run, run.plan.script.meta
        # A plain client starts a run with no summary or details of its own.
        self._about = "\n\n".join(filter(None, [markdown.title(meta), markdown.arguments(run.plan.args_json)]))
        self._indexed: tuple[str, list[str]] = ("", [])
        if run.plan.has_searchable_labels and not workflow.info().typed_search_attributes.get(_LABELS):
            workflow.upsert_search_attributes([_LABELS.value_set(as_pairs(run.plan.options.labels))])

    def refresh(self) -> None:
        summary = self._run.summary()
        workflow.set_current_details(f"{markdown.details(summary)}\n\n{self._about}")
        # Between phases and at its end, a run stays indexed under the phases that it was last in.
        status, phases = summary.status, self._run.open_phases(_MOST_PHASES) or self._indexed[1]
        if self._run.plan.is_searchable and (status, phases) != self._indexed:
            self._indexed = status, phases
            titles = [within_bytes(title, _PHASE_BYTES) for title in phases]
            workflow.upsert_search_attributes(
                [
                    _NAME.value_set(within_bytes(self._run.plan.script.meta.name, 200)),
                    _STATUS.value_set(status),
                    *([_PHASE.value_set(titles)] if titles else []),
                ]
            )
