"""What a person sees of a Textual app."""

import asyncio
import time
from contextlib import closing

from perdure.cli.watch.app import Watch
from perdure.client import Client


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


def watching(run_id, steps):
    async def drive():
        with closing(await Client.connect()) as client:
            run = client.run(run_id) if run_id else None
            async with Watch(client, run).run_test(size=(120, 40), notifications=True) as pilot:
                await steps(Screen(pilot), run)

    asyncio.run(drive())
