"""The suite for an `ObjectStore`."""

import random

import pytest
import trio

from conformance.platform import OTHER_SCOPES, SCOPE
from zupflow.ports.objects import StorageError


async def iterate_chunks(*chunks):
    for chunk in chunks:
        await trio.lowlevel.checkpoint()
        if isinstance(chunk, Exception):
            raise chunk
        yield chunk


async def read_object(objects, scope, key):
    return b"".join([chunk async for chunk in objects.read(scope, key)])


class ObjectStoreSuite:
    """Needs `objects`."""

    @pytest.mark.parametrize("size", [0, 1, 1_000_003])
    async def test_stored_object_is_read_back(self, objects, size):
        data = random.Random(size).randbytes(size)
        assert await objects.put(SCOPE, "a.zip", iterate_chunks(data[:7], b"", data[7:])) == size
        assert await objects.size(SCOPE, "a.zip") == size
        assert await read_object(objects, SCOPE, "a.zip") == data

    async def test_missing_object_has_no_size_and_cannot_be_read(self, objects):
        await objects.delete(SCOPE, "a")
        assert await objects.size(SCOPE, "a") is None
        with pytest.raises(StorageError):
            await read_object(objects, SCOPE, "a")

    async def test_failed_put_changes_nothing(self, objects):
        await objects.put(SCOPE, "a", iterate_chunks(b"old"))
        with pytest.raises(KeyError):
            await objects.put(SCOPE, "a", iterate_chunks(b"half", KeyError()))
        assert await read_object(objects, SCOPE, "a") == b"old"

    async def test_concurrent_puts_are_atomic(self, objects):
        async with trio.open_nursery() as nursery:
            for letter in (b"a", b"b"):
                nursery.start_soon(objects.put, SCOPE, "a", iterate_chunks(*[letter] * 9))
        assert await read_object(objects, SCOPE, "a") in (b"a" * 9, b"b" * 9)

    async def test_delete_removes_only_its_key(self, objects):
        for key in ("a", "a.b"):
            await objects.put(SCOPE, key, iterate_chunks(b"1"))
        await objects.delete(SCOPE, "a")
        assert [await objects.size(SCOPE, key) for key in ("a", "a.b")] == [None, 1]

    async def test_scopes_are_isolated(self, objects):
        await objects.put(SCOPE, "a", iterate_chunks(b"1"))
        for scope in OTHER_SCOPES:
            assert await objects.size(scope, "a") is None
            await objects.delete(scope, "a")
            await objects.delete_scope(scope)
        assert await objects.size(SCOPE, "a") == 1
        await objects.delete_scope(SCOPE)
        assert await objects.size(SCOPE, "a") is None

    @pytest.mark.parametrize("key", ["", "..", "a/b", "a\n", "a" * 151])
    async def test_invalid_key_is_rejected(self, objects, key):
        with pytest.raises(ValueError, match="key"):
            await objects.put(SCOPE, key, iterate_chunks(b"1"))
