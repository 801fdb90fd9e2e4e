"""A sign of life from work that may take minutes, and whose length is not known beforehand."""

import logging
from time import monotonic

log = logging.getLogger(__name__)

_SILENCE_SECONDS = 15


class Heartbeat:
    def __init__(self) -> None:
        self._last: float | None = None

    def say(self, doing: str) -> None:
        """Logs it only after a silence, so that quick work prints nothing."""
        now = monotonic()
        if self._last is None:
            self._last = now
        elif now - self._last >= _SILENCE_SECONDS:
            self._last = now
            log.info("  %s", doing)
