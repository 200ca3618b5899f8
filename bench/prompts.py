"""The standard run with TLS to the model and the MCP server, 20 kB of instructions and 40 tools."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import trustme

from bench.measuring import BenchmarkRow
from bench.served import compare_with_peers
from bench.sockets import start_server_process


@contextmanager
def start_tls_stubs() -> Iterator[int]:
    """Yield the stubs' port. Processes started in the block trust their certificate."""
    authority = trustme.CA()
    with tempfile.TemporaryDirectory() as directory:
        authority_path, path = f"{directory}/authority.pem", f"{directory}/server.pem"
        authority.cert_pem.write_to_path(authority_path)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
        with (
            patch.dict(os.environ, SSL_CERT_FILE=authority_path),
            start_server_process("bench.sockets:serve_stubs", certificate_path=path) as port,
        ):
            yield port


def run_benchmarks() -> Iterator[BenchmarkRow]:
    description = "Standard run over HTTP, with TLS, 20 kB of instructions and 40 tools"
    with start_tls_stubs() as stub_port:
        yield compare_with_peers(description, stub_port, "https")
