"""The rules for a run that resumes another. A run and its resumes form a chain, of which one run is open at a time."""

from dataclasses import dataclass, replace

from perdure.common.errors import Refused
from perdure.model.options import Options
from perdure.model.plan import Plan
from perdure.planning.checks import check_resumable
from perdure.replay.core.rebuild_cost import REBUILD_LIMIT
from perdure.store import events, runs
from perdure.store.connection import Connection


@dataclass(frozen=True)
class Predecessor:
    """The run that is being resumed."""

    plan: Plan
    chain_keys: frozenset[str]
    """The keys of the runs that were in its chain when the resume was first checked."""
    was_too_long: bool
    """Whether it ended at a limit that `continueWith` avoids."""
    was_catching_up: bool

    def continued_by(self, plan: Plan) -> Plan:
        """Returns the new plan with the chain, base commit and branch of this run."""
        before, checkout = self.plan, plan.checkout
        if checkout and before.checkout and before.checkout.base_commit:
            checkout = replace(checkout, base_commit=before.checkout.base_commit)
        options = replace(plan.options, resume=before.run_id, branch=before.options.branch)
        # Only an edit that cuts the script into batches moves calls past a `continueWith`. In a loop that had one
        # already, an equal call in a later round is new work.
        is_edited = plan.script.source != before.script.source
        is_newly_batched = is_edited and (self.was_too_long or "continueWith" not in before.script.source)
        carries_over = self.was_catching_up or is_newly_batched
        return replace(plan, chain=before.chain, checkout=checkout, options=options, reuse_carries_over=carries_over)

    def claim(self, connection: Connection, own_key: str) -> None:
        """Raises Refused if another resume came first. Call it in the transaction that records the new run."""
        if runs.by_key(connection, self.plan.key) is None:
            raise Refused(f"{self.plan.run_id} has just been deleted, so it cannot be resumed.")
        for row in runs.in_chain(connection, self.plan.chain):
            if row.key != own_key and row.key not in self.chain_keys:
                raise Refused(
                    f"{self.plan.run_id} has just been resumed as {row.run_id}. "
                    f"Follow that run: perdure result {row.run_id} --wait",
                    code="already_exists",
                )


def predecessor_of(connection: Connection, options: Options, namespace: str) -> Predecessor:
    """Finds the run that the options resume. Raises Refused if it cannot be resumed with them."""
    row = runs.find(connection, options.resume or "", namespace)
    check_resumable(before := runs.plan_of(connection, row.key))
    also = "and so must a run that resumes it."
    if _place(options) != _place(before.options):
        raise Refused(f"{row.run_id} worked in {_place(before.options)}, {also}", code="invalid_option")
    if options.branch not in (None, before.options.branch):
        raise Refused(f"{row.run_id} merged into {before.options.branch}, {also}", code="invalid_option")
    chain = runs.in_chain(connection, before.chain)
    if still_open := next((each.run_id for each in chain if not each.ended_at), None):
        raise Refused(
            f"{still_open} is still open, and a resume would share its trees. End it: perdure stop {still_open}",
            code="still_open",
        )
    error = summary.error if (summary := runs.summary_of(connection, row.key)) else None
    return Predecessor(
        before,
        frozenset(each.key for each in chain),
        was_too_long=error is not None and error.code == REBUILD_LIMIT,
        was_catching_up=before.reuse_carries_over and events.last_restart(connection, row.key) is None,
    )


def _place(options: Options) -> str:
    return f"{options.repo} at {options.ref or 'HEAD'}" if options.repo else options.workspace
