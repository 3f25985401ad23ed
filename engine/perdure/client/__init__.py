"""Starts and follows runs from Python. The command line is a thin layer on this."""

from perdure.client.client import Client, RunListing
from perdure.client.handle import RunHandle
from perdure.client.inspecting import HistoryPage
from perdure.client.reader import Update
from perdure.common.errors import PerdureError, Refused, Unreachable
from perdure.run.detail import CallDetail
from perdure.run.roster import CallInfo, Roster
from perdure.run.summary import Summary

__all__ = [
    "CallDetail",
    "CallInfo",
    "Client",
    "HistoryPage",
    "PerdureError",
    "Refused",
    "Roster",
    "RunHandle",
    "RunListing",
    "Summary",
    "Unreachable",
    "Update",
]
