"""How often one caller may do a thing. The counts are in the server's memory, and start again with it."""

import math
import time

import limits
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from lcabench.server.errors import TooManyError


class Rate:
    def __init__(self, rate: str, what: str) -> None:
        self._limit, self._what = limits.parse(rate), what
        self._limiter = FixedWindowRateLimiter(MemoryStorage())

    def check(self, caller: str) -> None:
        if not self._limiter.test(self._limit, caller):
            seconds = max(1, math.ceil(self._limiter.get_window_stats(self._limit, caller).reset_time - time.time()))
            raise TooManyError(
                f"Too many {self._what}: the limit is {self._limit}. Try again in {seconds} seconds.", seconds
            )

    def count(self, caller: str) -> None:
        self._limiter.hit(self._limit, caller)
