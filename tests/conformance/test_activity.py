from conformance.activity import ActivityStoreSuite


class TestSqlActivityStore(ActivityStoreSuite):
    pass
