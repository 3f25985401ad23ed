"""A scripted answer that counts how many requests are in flight at once."""

import threading
import time

from support.model import say


class Crowd:
    def __init__(self):
        self.most, self._now, self._lock = 0, 0, threading.Lock()

    def __call__(self, request):
        with self._lock:
            self._now += 1
            self.most = max(self.most, self._now)
        time.sleep(0.2)  # long enough for a call that had no slot to arrive
        with self._lock:
            self._now -= 1
        return say(request.prompt)
