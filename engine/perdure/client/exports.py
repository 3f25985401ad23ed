"""The public names of `perdure.client`."""

from perdure.client.client import Client
from perdure.client.drafting.draft import Draft, DraftFailed
from perdure.client.events import RunEvent
from perdure.client.handle import InvalidResult, NoResult, RunHandle
from perdure.client.options import RunOptions
from perdure.client.reading.details import HistoryPage
from perdure.client.reading.listing import RunListing
from perdure.client.reading.reader import Update
from perdure.client.reading.usage import UsageGroup, UsageTotals
from perdure.client.schedules.handle import ScheduleHandle
from perdure.client.schedules.schedule import Schedule
from perdure.common.errors import ErrorCode, PerdureError, Refused, Unreachable
from perdure.model.changes import Change, FileChange, RunDiff
from perdure.model.deleted import Deleted
from perdure.model.fetched import Fetched
from perdure.model.summary import Summary
from perdure.model.units import Unit
from perdure.views.detail import CallDetail
from perdure.views.roster import CallInfo, Roster

__all__ = [
    "CallDetail",
    "CallInfo",
    "Change",
    "Client",
    "Deleted",
    "Draft",
    "DraftFailed",
    "ErrorCode",
    "Fetched",
    "FileChange",
    "HistoryPage",
    "InvalidResult",
    "NoResult",
    "PerdureError",
    "Refused",
    "Roster",
    "RunDiff",
    "RunEvent",
    "RunHandle",
    "RunListing",
    "RunOptions",
    "Schedule",
    "ScheduleHandle",
    "Summary",
    "Unit",
    "Unreachable",
    "Update",
    "UsageGroup",
    "UsageTotals",
]
