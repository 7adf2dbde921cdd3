"""Where requests wait for their turn at the database.

A request moves between threads as it is answered, and keeps its connection meanwhile. If all were let in at once, those
with a connection would wait for a thread, and those with a thread for a connection. In a lane they wait with neither.
Together the lanes are narrower than the server's 40 threads, so a request whose turn has come always finds one.
"""

import asyncio
from collections.abc import AsyncIterator
from weakref import WeakKeyDictionary


class Lane:
    def __init__(self, width: int) -> None:
        self.width = width
        self._turns = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore]()  # each serves only one loop

    def turn(self) -> asyncio.Semaphore:
        return self._turns.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(self.width))

    async def __call__(self) -> AsyncIterator[None]:
        """A turn, as a route's dependency."""
        async with self.turn():
            yield


REQUESTS = Lane(6)
UPLOADS = Lane(4)  # storing a large file takes long, and must not hold up the pages
HEALTH = Lane(1)  # a load balancer must not take a busy server for a dead one
METRICS = Lane(1)
