"""The test mode that runs every write operation twice."""

import pytest

from tests.support.rows import count_rows

pytestmark = [pytest.mark.both_databases, pytest.mark.repeat_writes]


async def test_write_runs_twice_and_commits_and_publishes_once(zf):
    attempts, notifications = [], []

    def insert_row(tx):
        attempts.append(tx)
        tx.execute("INSERT INTO revisions VALUES ('o', '', ?, 0)", (str(len(attempts)),))
        tx.publish_on_commit(zf.scope, "written", b"%d" % len(attempts))
        return len(attempts)

    with zf.services.bus.subscribe(zf.scope, "written", notifications.append):
        assert await zf.node.database.write(insert_row, "o") == 2

    assert notifications == [b"2"]
    assert await count_rows(zf, "revisions", "organization_id = 'o'") == 1
