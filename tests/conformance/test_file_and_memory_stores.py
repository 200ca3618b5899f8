from conformance.file_stores import FileStoreSuite
from conformance.memory_stores import MemoryStoreSuite


class TestSqlFileStore(FileStoreSuite):
    pass


class TestSqlMemoryStore(MemoryStoreSuite):
    pass
