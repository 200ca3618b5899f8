from conformance.access_stores import ConnectStoreSuite, MemberStoreSuite, SignInStoreSuite


class TestMembers(MemberStoreSuite):
    pass


class TestSignIns(SignInStoreSuite):
    pass


class TestConnect(ConnectStoreSuite):
    pass
