from conformance.upkeep import (
    ExportStoreSuite,
    ScheduleStoreSuite,
    UpkeepStoreSuite,
    WebhookStoreSuite,
)


class TestSqlWebhookStore(WebhookStoreSuite):
    pass


class TestSqlScheduleStore(ScheduleStoreSuite):
    pass


class TestSqlExportStore(ExportStoreSuite):
    pass


class TestSqlUpkeepStore(UpkeepStoreSuite):
    pass
