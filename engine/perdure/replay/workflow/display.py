"""Publishes a run's details and search attributes for the Temporal UI."""

from collections.abc import Mapping
from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey, TypedSearchAttributes
from temporalio.worker import HandleQueryInput, WorkflowInboundInterceptor

from perdure.common.sdk_shims import METADATA_QUERY, with_current_details
from perdure.common.text import within_bytes
from perdure.model import names
from perdure.model.calls import Usage
from perdure.model.labels import as_pairs
from perdure.model.plan import PlanFlag
from perdure.model.summary import Summary
from perdure.replay.core.run import Run
from perdure.replay.workflow.store_access import store_access
from perdure.views import markdown

_NAME = SearchAttributeKey.for_keyword(names.NAME_ATTRIBUTE)
_STATUS = SearchAttributeKey.for_keyword(names.STATUS_ATTRIBUTE)
_PHASE = SearchAttributeKey.for_keyword_list(names.PHASE_ATTRIBUTE)
_LABELS = SearchAttributeKey.for_keyword_list(names.LABELS_ATTRIBUTE)
# An attribute has room for 2 KB, escapes included.
_MOST_PHASES, _PHASE_BYTES = 5, 100


class Display:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._indexed: tuple[str, list[str]] = ("", [])
        self._has_rolled_over = False
        if run.plan.has_searchable_labels and not workflow.info().typed_search_attributes.get(_LABELS):
            workflow.upsert_search_attributes([_LABELS.value_set(as_pairs(run.plan.options.labels))])

    def index(self) -> None:
        # Between phases and at its end, a run stays indexed under the phases that it was last in.
        status, phases = self._run.status, self._run.open_phases(_MOST_PHASES) or self._indexed[1]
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

    def roll_over(self) -> TypedSearchAttributes | None:
        """Takes this execution out of searches for the run's status. Returns the attributes of the next one."""
        self._has_rolled_over = True
        if not (self._run.plan.is_searchable and PlanFlag.INSPECTION in self._run.plan.flags):
            return None
        inherited = TypedSearchAttributes(list(workflow.info().typed_search_attributes))
        workflow.upsert_search_attributes([_STATUS.value_set(names.CONTINUED), _PHASE.value_unset()])
        return inherited

    # Only a query may call these, because they read the store.

    def summary(self) -> Summary:
        return self._run.summary(self._open_usage())

    def details(self) -> str:
        run, spent = self._run, self._open_usage()
        if self._has_rolled_over:
            state = markdown.ROLLED_OVER
        else:
            state = markdown.details(run.summary(spent), run.started_calls(), spent, run.units(), run.ignored_signal)
        # A plain client starts a run with no summary or details of its own.
        return markdown.paragraphs(state, markdown.title(run.plan.script.meta), markdown.arguments(run.plan.args_json))

    def _open_usage(self) -> Mapping[int, Usage] | None:
        if not self._run.started_calls():
            return {}
        return store_access().open_usage(self._run.plan.key)


class DetailsOnDemand(WorkflowInboundInterceptor):
    """Writes a run's details when the UI asks for them, so that they are current and cost other tasks nothing."""

    async def handle_query(self, input: HandleQueryInput) -> Any:
        result = await super().handle_query(input)
        if input.query == METADATA_QUERY and workflow.info().workflow_type == names.WORKFLOW:
            return with_current_details(result, workflow.instance().details())
        return result
