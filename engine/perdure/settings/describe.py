"""Reads Temporal's description of a workflow."""

from dataclasses import dataclass

from perdure.common.text import one_line
from perdure.common.values import JsonObject

_TOLERATED_TASK_ATTEMPTS, _TOLERATED_ACTIVITY_ATTEMPTS = 3, 30
_SEE_LOG = "Temporal keeps retrying, and the worker's log has more."


@dataclass(frozen=True)
class WorkflowDescription:
    workflow_type: str
    task_queue: str
    key: str
    status: str
    trouble: str | None
    """A message about a workflow task or activity that keeps failing, if there is one."""

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "continued as new")

    @staticmethod
    def of(described: JsonObject) -> "WorkflowDescription":
        """Builds a description from the JSON response of DescribeWorkflowExecution."""
        info = described["workflowExecutionInfo"]
        status = info["status"].removeprefix("WORKFLOW_EXECUTION_STATUS_").lower().replace("_", " ")
        return WorkflowDescription(
            info["type"]["name"], info["taskQueue"], info["firstRunId"], status, _trouble(described)
        )


def _trouble(described: JsonObject) -> str | None:
    if described.get("pendingWorkflowTask", {}).get("attempt", 0) > _TOLERATED_TASK_ATTEMPTS:
        return f"Workers keep failing to step this run, or are still rebuilding it. {_SEE_LOG}"
    for activity in described.get("pendingActivities", []):
        if activity["attempt"] > _TOLERATED_ACTIVITY_ATTEMPTS and activity["state"].endswith("SCHEDULED"):
            failure = activity.get("lastFailure", {})
            cause = (
                "its error is encoded." if "encodedAttributes" in failure else one_line(failure.get("message", ""), 200)
            )
            return f"{activity['activityType']['name']} keeps failing: {cause} {_SEE_LOG}"
    return None
