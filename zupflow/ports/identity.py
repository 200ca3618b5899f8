"""The identity provider port."""

from typing import Protocol

from msgspec import Struct

from zupflow.core.tenancy.members import Person


class Attempt(Struct, frozen=True):
    """The parameters of one browser's sign-in attempt."""

    redirect_uri: str
    state: str
    nonce: str
    verifier: str


class Identity(Protocol):
    """Authenticates users. Their memberships determine what they are authorized to do.

    Every method raises `Unauthenticated` for a rejected credential, without quoting it, and
    `UnavailableError` if the issuer is unreachable. A returned `Person` has an email address only
    if the issuer has verified it.
    """

    issuer: str

    async def verify(self, token: str) -> Person:
        """Return the user of `token`, unless it is forged, expired or for another audience."""

    async def sign_in_url(self, attempt: Attempt) -> str:
        """Return the authorization URL for `attempt`. Rejects it if the issuer has no such page."""

    async def redeem(self, attempt: Attempt, code: str) -> Person:
        """Exchange `code` for its user. Rejects a code that was not issued for `attempt`."""
