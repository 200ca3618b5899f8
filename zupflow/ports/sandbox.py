"""The port for running code on untrusted input outside the server's process."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from zupflow.core.scope import Scope

T = TypeVar("T")


class Sandbox(Protocol):
    """Runs a function in a child process with limits on memory and time.

    Each call has a new process, which has none of the server's memory, environment variables or
    open files.
    """

    async def run(
        self, scope: Scope, result_type: type[T], function: Callable[..., T], /, *args: Any
    ) -> T:
        """Return `function(*args)`, after waiting for a turn that is shared fairly by `scope`.

        `function` must be defined at module level, `args` must be picklable, and msgspec must
        support `result_type`. Cancellation kills the process.

        Raises:
            UnreadableFileError: `function` raised an exception, crashed or exceeded a limit.
        """
