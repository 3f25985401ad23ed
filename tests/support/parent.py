"""A user's workflow, which knows perdure only by name."""

from temporalio import workflow
from temporalio.exceptions import ChildWorkflowError


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, given: dict, task_queue: str) -> dict:
        try:
            return await workflow.execute_child_workflow(
                "PerdureRun", given, id=f"{workflow.info().workflow_id}-child", task_queue=task_queue
            )
        except ChildWorkflowError as error:
            return {"type": error.cause.type, "message": error.cause.message, "details": list(error.cause.details)}
