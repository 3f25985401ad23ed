"""The entry point that the supervisor starts. Garbage collection is off during the imports, to speed up recovery."""

import gc

gc.disable()

import uvloop  # noqa: E402

from perdure.worker.supervised import work  # noqa: E402

gc.freeze()
gc.enable()
uvloop.run(work())
