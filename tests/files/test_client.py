"""Large transfers through the Python client and a real socket."""

import hashlib

import pytest

from zupflow.client import AsyncZupflow
from zupflow.core.errors import TooLarge
from zupflow.core.files.records import MAX_FILE_BYTES
from zupflow.testing import Harness


async def test_largest_file_is_transferred_and_a_larger_one_gets_its_error():
    content, digest = bytes(range(256)) * (MAX_FILE_BYTES // 256), hashlib.sha256()
    async with Harness.start() as zf, AsyncZupflow(zf.org.key, await zf.listen()) as client:
        with pytest.raises(TooLarge, match="50 MB"):
            await client.files.upload("large.bin", content + b"!")
        file = await client.files.upload("largest.bin", content, user="ada")
        async for chunk in client.files.download(file.id):
            digest.update(chunk)
        assert digest.hexdigest() == file.sha256 == hashlib.sha256(content).hexdigest()
        assert [listed async for listed in client.files.list(user="ada")] == [file]
