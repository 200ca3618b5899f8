"""A `Sandbox` that uses a pool of fork servers, each started on first use."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec
import trio

from zupflow.adapters.local import sandbox_worker
from zupflow.adapters.local.sandbox_worker import REQUEST_HEADER, RESPONSE_HEADER
from zupflow.core.parsing.sections import UnreadableFileError
from zupflow.core.scope import Scope

T = TypeVar("T")

MEMORY_BYTES = 1024 * 1024 * 1024
TIMEOUT_SECONDS = 120
_PROCESS_COUNT = 4
_PROCESSES_PER_TENANT = 2


class _ForkServer:
    """The blocking client of one `sandbox_worker` process."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", sandbox_worker.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], memory_bytes: int, timeout: float
    ) -> tuple[bool, bytes]:
        """Return whether the call succeeded, and its encoded result or error."""
        requests, responses = self._process.stdin, self._process.stdout
        assert requests and responses
        payload = pickle.dumps((function, args))
        module_name = function.__module__.encode()
        with suppress(BrokenPipeError):
            requests.write(REQUEST_HEADER.pack(len(payload), memory_bytes, timeout, module_name))
            requests.write(payload)
            requests.flush()
        if header := responses.read(RESPONSE_HEADER.size):
            is_result, size = RESPONSE_HEADER.unpack(header)
            if len(response := responses.read(min(size, memory_bytes))) == size:
                return is_result, response
        if self._process.wait() in (signal.SIGPROF, signal.SIGALRM):
            raise UnreadableFileError("timeout", f"Reading the file took over {timeout} seconds.")
        raise UnreadableFileError(
            "damaged",
            f"The file is damaged, or needs more than {memory_bytes >> 20} MiB of memory: "
            "its parser crashed.",
        )

    def kill(self) -> None:
        """End the fork server and its child."""
        if self.is_running:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()


class ProcessSandbox:
    """Implements `Sandbox`. With `inline`, a call blocks, as a virtual clock requires."""

    def __init__(
        self,
        *,
        inline: bool = False,
        memory_bytes: int = MEMORY_BYTES,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self._inline = inline
        self._limits = memory_bytes, timeout
        self._idle_servers: list[_ForkServer] = []
        self._slots = trio.Semaphore(_PROCESS_COUNT)
        self._tenant_slots: WeakValueDictionary[str, trio.Semaphore] = WeakValueDictionary()

    async def run(
        self, scope: Scope, result_type: type[T], function: Callable[..., T], /, *args: Any
    ) -> T:
        tenant_slots = self._tenant_slots.setdefault(
            scope.tenant, trio.Semaphore(_PROCESSES_PER_TENANT)
        )
        async with tenant_slots, self._slots:
            is_result, response = await self._call_server(function, args)
        if not is_result:
            raise UnreadableFileError(*msgspec.msgpack.decode(response, type=tuple[str, str]))
        return msgspec.msgpack.decode(response, type=result_type)

    async def _call_server(
        self, function: Callable[..., Any], args: tuple[Any, ...]
    ) -> tuple[bool, bytes]:
        self._idle_servers = [server for server in self._idle_servers if server.is_running]
        server = self._idle_servers.pop() if self._idle_servers else _ForkServer()
        try:
            if self._inline:
                response = server.call(function, args, *self._limits)
            else:
                response = await trio.to_thread.run_sync(
                    server.call, function, args, *self._limits, abandon_on_cancel=True
                )
        except BaseException:
            server.kill()
            raise
        self._idle_servers.append(server)
        return response

    def close(self) -> None:
        """End the idle processes."""
        while self._idle_servers:
            self._idle_servers.pop().kill()
