import os
from contextlib import closing

import pytest

from support.disks import Disks
from support.lab import Lab


@pytest.fixture
def disks(own_lab, tmp_path, postgres):
    """Its Temporal is its own, so that no poller of an earlier test lingers."""
    with closing(Lab(tmp_path / "server")) as server:
        own_lab.env |= {"TEMPORAL_ADDRESS": server.bare_server(), "PERDURE_STORE": postgres.new_database()}
        os.environ.update(own_lab.env)
        with closing(Disks(own_lab)) as made:
            yield made
