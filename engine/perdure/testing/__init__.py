"""Runs a script against answers that a test gives. It needs no server and no key, and touches no file."""

from perdure.testing.answers import SAMPLE, BadAnswer, Call, Fail, InTurn
from perdure.testing.running import Played, run_script

__all__ = ["SAMPLE", "BadAnswer", "Call", "Fail", "InTurn", "Played", "run_script"]
