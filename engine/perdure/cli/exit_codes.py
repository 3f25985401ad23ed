"""The exit codes of the commands. Users' shell scripts rely on them."""

EXIT_CODES = {"completed": 0, "failed": 1, "degraded": 3, "stopped": 4, "paused": 5, "waiting": 5, "running": 6}
NOT_STARTED = 2
OUT_OF_REACH = 6
FOUND = 7
