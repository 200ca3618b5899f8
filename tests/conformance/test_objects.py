import pytest

from conformance.objects import ObjectStoreSuite
from zupflow.adapters.local.objects import LocalObjectStore
from zupflow.adapters.sql.objects import SqlObjectStore


class TestLocalObjectStore(ObjectStoreSuite):
    @pytest.fixture
    def objects(self, tmp_path):
        return LocalObjectStore(tmp_path / "objects")


class TestSqlObjectStore(ObjectStoreSuite):
    @pytest.fixture
    def objects(self, zf):
        return SqlObjectStore(zf.node.database)
