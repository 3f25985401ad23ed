import os

import pytest

from support.chaos import LANES, run_chaos
from support.lab import Folder

KILLS = int(os.environ.get("CHAOS_KILLS") or 12)


@pytest.mark.ci_only
def test_kills_in_mid_call_change_nothing(own_lab, tmp_path):
    calm = run_chaos(own_lab, rounds=1)
    own_lab.workspace = Folder(tmp_path / "stormy")
    stormy = run_chaos(own_lab, rounds=KILLS, seed=1)

    assert set(calm.files.values()) == {"draft-0\ndraft-1\ncheck-0\ncheck-1\n"}
    assert stormy.result == calm.result * KILLS
    assert stormy.files == {f"{item}.txt": calm.files["0.txt"] for item in range(KILLS * LANES)}
    assert {victim for victims, _, _ in stormy.kills for victim in victims} == {"worker", "server"}
    assert (len(stormy.kills), stormy.bought_twice) == (KILLS, 0)
    assert 0 < stormy.repeated <= KILLS * LANES
    assert stormy.unknown_outcomes > 0
