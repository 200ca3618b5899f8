"""The built-in identity provider, which has a single owner."""

from zupflow.core.errors import Unauthenticated
from zupflow.core.tenancy.members import LOCAL_OWNER, Person
from zupflow.ports.identity import Attempt
from zupflow.ports.stores.members import SignInStore

_SIGN_IN_HINT = "Run `zupflow login` on the server for a sign-in link."


class LocalIdentity:
    """Accepts single-use tokens from `zupflow login`. A request's source address is not trusted."""

    issuer = LOCAL_OWNER.issuer

    def __init__(self, sign_ins: SignInStore) -> None:
        self._sign_ins = sign_ins

    async def verify(self, token: str) -> Person:
        # Read first, so that invalid tokens cause no write transaction.
        user = await self._sign_ins.find_user("link", token) and await self._sign_ins.consume_token(
            "link", token
        )
        if not user:
            raise Unauthenticated(f"This token is unknown, used or expired. {_SIGN_IN_HINT}")
        return user

    async def sign_in_url(self, attempt: Attempt) -> str:
        raise Unauthenticated(_SIGN_IN_HINT)

    async def redeem(self, attempt: Attempt, code: str) -> Person:
        raise Unauthenticated(_SIGN_IN_HINT)
