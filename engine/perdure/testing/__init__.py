"""Runs a script with answers that a test supplies. It needs no server or API key, and changes no files."""

from perdure.testing.answers import SAMPLE, BadAnswer, Call, Fail, InTurn
from perdure.testing.running import Played, run_script

__all__ = ["SAMPLE", "BadAnswer", "Call", "Fail", "InTurn", "Played", "run_script"]
