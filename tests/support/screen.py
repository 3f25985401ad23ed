"""What a person sees of a Textual app."""

import asyncio
import time


class Screen:
    def __init__(self, pilot):
        self._pilot = pilot

    @property
    def text(self):
        return "\n".join(strip.text for strip in self._pilot.app.screen._compositor.render_strips())

    async def shows(self, *texts):
        deadline = time.monotonic() + 60
        while missing := [text for text in texts if text not in self.text]:
            assert time.monotonic() < deadline, f"{missing} is not in:\n{self.text}"
            await asyncio.sleep(0.05)

    async def press(self, *keys, then=()):
        await self._pilot.press(*keys)
        await self.shows(*then)
