"""The system clock."""

import time


class SystemClock:
    """A `Clock` that reads the operating system's time."""

    def now(self) -> float:
        return time.time()
