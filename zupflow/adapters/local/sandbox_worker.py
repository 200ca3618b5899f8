"""The fork server of `ProcessSandbox`. It forks one child for each request on standard input.

Only the child reads a request's arguments, so no tenant's data stays in this process.
"""

import importlib
import os
import pickle
import resource
import signal
import struct
from typing import BinaryIO

import msgspec

from zupflow.core.parsing.sections import UnreadableFileError

REQUEST_HEADER = struct.Struct("<QQd256p")  # payload bytes, memory bytes, seconds, module name
RESPONSE_HEADER = struct.Struct("<?Q")  # whether the payload is a result or an error, its bytes
_WALL_TIME_FACTOR = 5  # `timeout` is CPU time, of which a busy machine gives the child little.


def serve_requests() -> None:
    """Serve until standard input closes. If a child fails, exit with its signal number."""
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library's output must not corrupt a response.
    os.nice(10)
    while header := os.read(0, REQUEST_HEADER.size):
        payload_size, memory_bytes, timeout, module_name = REQUEST_HEADER.unpack(header)
        importlib.import_module(module_name.decode())
        if (child_pid := os.fork()) == 0:
            exit_code = 1
            try:
                _apply_limits(memory_bytes, timeout)
                _handle_request(payload_size, memory_bytes, responses)
                exit_code = 0
            finally:
                os._exit(exit_code)
        if exit_code := os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]):
            os._exit(abs(exit_code))


def _apply_limits(memory_bytes: int, timeout: float) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    # The default action of both signals ends the process, even inside native code.
    signal.setitimer(signal.ITIMER_PROF, timeout)
    signal.setitimer(signal.ITIMER_REAL, timeout * _WALL_TIME_FACTOR)


def _handle_request(payload_size: int, memory_bytes: int, responses: BinaryIO) -> None:
    with open(0, "rb", closefd=False) as requests:
        function, args = pickle.loads(requests.read(payload_size))
    is_result = False
    try:
        payload, is_result = msgspec.msgpack.encode(function(*args)), True
    except UnreadableFileError as error:
        payload = msgspec.msgpack.encode((error.code, error.message))
    except MemoryError:
        message = f"Reading the file needs more than {memory_bytes >> 20} MiB of memory."
        payload = msgspec.msgpack.encode(("too_large", message))
    except Exception as error:
        # The exception's text can quote the file, so only its type is reported.
        message = f"The file is damaged: its parser raised {type(error).__name__}."
        payload = msgspec.msgpack.encode(("damaged", message))
    responses.write(RESPONSE_HEADER.pack(is_result, len(payload)))
    responses.write(payload)
    responses.flush()


if __name__ == "__main__":
    serve_requests()
