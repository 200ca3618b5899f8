"""Process-wide tuning for the server and the commands."""

import atexit
import gc
from contextlib import suppress

_MAX_OPEN_FILES = 65_536
_GC_THRESHOLDS = (20_000, 10, 10)


def tune_command() -> None:
    """Shorten the start and the exit of a command, whose objects are mostly its modules'."""
    gc.set_threshold(*_GC_THRESHOLDS)
    atexit.register(gc.freeze)  # The interpreter's last collections would traverse all of them.


def tune_process() -> None:
    """Tune the garbage collector and raise the open file limit. Call once startup is complete."""
    import resource  # Only Unix has it, and a command that calls a server can run elsewhere.

    # With Python's defaults, the collector takes a fifth of a busy server's time, mostly traversing
    # objects that are permanent or about to be freed.
    gc.collect()
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)
    # Each active run can hold two sockets, and the default soft limit is 1,024.
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    requested_limit = (
        _MAX_OPEN_FILES
        if hard_limit == resource.RLIM_INFINITY
        else min(hard_limit, _MAX_OPEN_FILES)
    )
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, requested_limit), hard_limit))
