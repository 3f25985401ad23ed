"""The exit codes, which scripts rely on."""

EXIT_CODES = {"completed": 0, "failed": 1, "degraded": 3, "stopped": 4, "paused": 5, "waiting": 5, "running": 6}
NOT_STARTED = 2
OUT_OF_REACH = 6
FOUND = 7
