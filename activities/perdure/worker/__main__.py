"""What the supervisor starts. Collecting garbage during the imports would be a sixth of the time to recover."""

import gc

gc.disable()

import uvloop  # noqa: E402

from perdure.worker.supervised import work  # noqa: E402

gc.freeze()
gc.enable()
uvloop.run(work())
