"""Under caps on memory and CPU. How the cost grows is measured by benchmarks/limits.py."""

import pytest

from inputs.capped import measured
from inputs.loads import PAST, UNDER
from support.simulation import play

# Careless code takes minutes over each of these, or all memory.
_AT_FULL_SIZE = ("script: one chain", "agent file: aliases", "CLAUDE.md: one import", "MCP: open variables")


@pytest.fixture(scope="module")
def results():
    loads = [*((name, None) for name in PAST), *((name, UNDER[name][1]) for name in _AT_FULL_SIZE)]
    return {name: result for (name, _), result in zip(loads, measured(loads), strict=True)}


@pytest.mark.parametrize("name", PAST)
def test_what_is_far_past_a_limit_is_refused_by_its_name(results, name):
    assert PAST[name][1] in results[name].get("said", ""), results[name]


@pytest.mark.parametrize("name", _AT_FULL_SIZE)
def test_the_worst_that_a_limit_allows_is_answered(results, name):
    assert "said" in results[name], results[name]


def test_a_log_line_is_cut_at_its_limit():
    assert play("log('x'.repeat(1 << 20))").logs == ["x" * 8000]
