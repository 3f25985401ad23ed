"""A migration all the way to main, on the real gh. DELIVERED_UNITS gives its size, as a multiple of 8."""

import os

import pytest

from support.delivery import deliver_through_a_week

COUNT = int(os.environ.get("DELIVERED_UNITS", 24))


@pytest.mark.ci_only
@pytest.mark.timeout(400 + 10 * COUNT)
def test_every_accepted_unit_reaches_main_once_through_people_and_kills(own_lab, tmp_path):
    deliver_through_a_week(own_lab, tmp_path, COUNT)
