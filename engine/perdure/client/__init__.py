"""Starts and follows runs from Python. The command line is a thin layer on this."""

from perdure.client.client import Client, RunListing
from perdure.client.draft import Draft, DraftFailed
from perdure.client.handle import NoResult, RunHandle
from perdure.client.inspecting import HistoryPage
from perdure.client.options import RunOptions
from perdure.client.reader import Update
from perdure.client.schedule import Schedule, ScheduleHandle
from perdure.common.errors import PerdureError, Refused, Unreachable
from perdure.run.detail import CallDetail
from perdure.run.roster import CallInfo, Roster
from perdure.run.summary import Summary

__all__ = [
    "CallDetail",
    "CallInfo",
    "Client",
    "Draft",
    "DraftFailed",
    "HistoryPage",
    "NoResult",
    "PerdureError",
    "Refused",
    "Roster",
    "RunHandle",
    "RunListing",
    "RunOptions",
    "Schedule",
    "ScheduleHandle",
    "Summary",
    "Unreachable",
    "Update",
]
