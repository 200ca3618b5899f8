from conformance.flows import FlowStoresSuite


class TestSqlFlowStores(FlowStoresSuite):
    pass
