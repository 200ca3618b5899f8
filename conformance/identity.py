"""The suite for an `Identity`.

A subclass supplies three fixtures: `identity`; `issue`, an async function that returns a valid
token for one user; and `wait`, an async function that advances time by its argument in seconds.
"""

import pytest

from zupflow.core.errors import Unauthenticated
from zupflow.ports.identity import Attempt


class IdentitySuite:
    async def test_tokens_of_one_user_verify_to_the_same_identity(self, identity, issue):
        first, second = [await identity.verify(await issue()) for _ in range(2)]
        assert first.issuer == identity.issuer
        assert first.subject and first.name and first == second

    @pytest.mark.parametrize("token", ["", " ", "..", "a.b.c", "e30.e30.", "é.\0.☃", "x" * 50_000])
    async def test_malformed_token_is_rejected(self, identity, token):
        with pytest.raises(Unauthenticated):
            await identity.verify(token)

    async def test_altered_token_is_rejected_and_not_echoed(self, identity, issue):
        token = await issue()
        for index in range(0, len(token) - 1, 7):
            altered = token[:index] + ("b" if token[index] == "a" else "a") + token[index + 1 :]
            with pytest.raises(Unauthenticated) as raised:
                await identity.verify(altered)
            assert altered[-20:] not in raised.value.message
        await identity.verify(token)

    async def test_token_expires(self, identity, issue, wait):
        token = await issue()
        await wait(25 * 3600)
        with pytest.raises(Unauthenticated):
            await identity.verify(token)

    async def test_unissued_code_is_rejected(self, identity):
        attempt = Attempt("https://zupflow.example/callback", "state", "nonce", "v" * 64)
        with pytest.raises(Unauthenticated):
            await identity.redeem(attempt, "made-up")
