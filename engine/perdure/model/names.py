"""Names that appear in workflow histories and in other people's programs, and so must never change."""

from datetime import timedelta

from perdure.model.calls import CALL_KINDS

WORKFLOW = "PerdureRun"
NOTIFICATION = "PerdureNotification"
ACTIVITY_WORKFLOW = "PerdureActivity"
TASK_QUEUE = "perdure"

PREPARE = "perdure.prepare"
CALLS = {kind: f"perdure.{kind}" for kind in CALL_KINDS}
CHECK_QUESTION = "perdure.vet_question"
LIST_MERGED = "perdure.list_merged"
LIST_UNIT_COMMITS = "perdure.list_unit_commits"
DROP_UNITS = "perdure.drop_units"
LIST_COMMITS = "perdure.list_commits"
ABOUT_MIGRATION = "perdure.about_migration"
DISCARD_TREES = "perdure.discard_trees"
ARCHIVE_TREES = "perdure.put_trees_away"
LOAD_CHILD = "perdure.load_child"
CHECK_VALUE = "perdure.check_value"
REVOKE = "perdure.revoke"
RECORD = "perdure.record"
CLOSE = "perdure.close"
NOTIFY = "perdure.notify"
FIND_ORDER = "perdure.find_order"
FIND_HOME = "perdure.find_home"

REFUSED = "Refused"
"""The failure type of a run that never began."""
RUN_FAILED = "RunFailed"
CALL_FAILED, CALL_PROBLEM = "CallFailed", "CallProblem"
"""The failure types of a call that failed, and of one whose result is bad news. The details are its outcome."""
ELSEWHERE = "Elsewhere"
"""The failure type of an activity that belongs to another home."""

CODEC_MARK = " (payload codec)"
"""Ends the identity of a worker that has a codec, which is all that Temporal tells a client of its workers."""

TASK_TIMEOUT = timedelta(seconds=15)
"""The timeout of a workflow task. It must be longer than a script's CPU limit."""
HEARTBEAT_TIMEOUT = timedelta(seconds=10)

NAME_ATTRIBUTE, STATUS_ATTRIBUTE, PHASE_ATTRIBUTE = "PerdureName", "PerdureStatus", "PerdurePhase"
SEARCH_ATTRIBUTES = {NAME_ATTRIBUTE: "Keyword", STATUS_ATTRIBUTE: "Keyword", PHASE_ATTRIBUTE: "KeywordList"}
CONTINUED = "continued"
"""The status attribute of an execution whose run has gone on in a later one."""
LABELS_ATTRIBUTE = "PerdureLabels"
"""A KeywordList of KEY=VALUE. It is optional, since a namespace may have been given only the three above."""
