"""Signing in by link or through the identity provider, and managing sessions."""

import hmac
import secrets
from collections.abc import Mapping

from msgspec import Struct

from zupflow import logs
from zupflow.core.errors import Conflict, Forbidden, Unauthenticated
from zupflow.core.oauth import is_same_issuer
from zupflow.core.tenancy.members import LOCAL_OWNER, SIGN_IN_SECONDS, Membership, Person
from zupflow.ports.identity import Attempt
from zupflow.services.context import Services

SESSION_PREFIX = "zfs_"


class SignInSession(Struct, frozen=True):
    token: str
    person: Person
    expires_at: float

    def __repr__(self) -> str:
        return "SignInSession(...)"


async def create_link_token(services: Services) -> str:
    """Return a single-use sign-in token for the local owner. Only the CLI may call this.

    Raises `Conflict` if an identity provider is configured.
    """
    _require_local_identity(services)
    token = secrets.token_hex(32)
    expires_at = services.clock.now() + SIGN_IN_SECONDS
    await services.stores.sign_ins.create_token("link", token, LOCAL_OWNER, expires_at)
    return token


async def redeem_link_token(services: Services, token: str) -> SignInSession:
    """Consume the link `token` and return a session. Raises `Unauthenticated` if it is invalid."""
    _require_local_identity(services)
    return await create_session(services, await services.identity.verify(token.strip()))


async def begin_sign_in(services: Services, redirect_uri: str) -> tuple[str, str]:
    """Return the identity provider's sign-in URL, and a cookie for `finish_sign_in`.

    The state, nonce and verifier are derived from the cookie, so this writes nothing.
    """
    cookie = f"{int(services.clock.now()) + SIGN_IN_SECONDS}.{secrets.token_hex(24)}"
    return await services.identity.sign_in_url(
        _build_attempt(services, redirect_uri, cookie)
    ), cookie


async def finish_sign_in(
    services: Services, redirect_uri: str, cookie: str | None, callback_query: Mapping[str, str]
) -> SignInSession:
    """Exchange the code in `callback_query`, the provider's redirect, for a session.

    Raises `Unauthenticated` if `cookie` has expired or does not match the state, the issuer
    differs, or there is no code.
    """
    attempt = _build_attempt(services, redirect_uri, cookie or "")
    state_matches = hmac.compare_digest(
        attempt.state.encode(), callback_query.get("state", "").encode()
    )
    if not cookie or not state_matches or int(cookie.partition(".")[0]) <= services.clock.now():
        raise Unauthenticated("This sign-in has expired, or began in another browser. Try again.")
    if "iss" in callback_query and not is_same_issuer(
        callback_query["iss"], services.identity.issuer
    ):
        raise Unauthenticated("The answer came from another identity provider. Try again.")
    if not callback_query.get("code"):
        raise Unauthenticated("The identity provider did not sign you in. Try again.")
    return await create_session(
        services, await services.identity.redeem(attempt, callback_query["code"])
    )


async def create_session(services: Services, user: Person) -> SignInSession:
    """Store and return a new session for `user`. Raises as `admit_user` does."""
    memberships = await admit_user(services, user)
    token = SESSION_PREFIX + secrets.token_hex(32)
    expires_at = services.clock.now() + services.settings.session_hours * 3600
    await services.stores.sign_ins.create_token("session", token, user, expires_at)
    logs.info("member.signed_in", member_id=memberships[0].member_id)
    return SignInSession(token, user, expires_at)


async def admit_user(services: Services, user: Person) -> list[Membership]:
    """Return the memberships of `user`, or raise `Forbidden` if there are none."""
    if memberships := await services.stores.members.resolve_memberships(user):
        return memberships
    hint = (
        f"Ask an admin to invite {user.email}."
        if user.email
        else "Invitations need an email address that your identity provider has verified. "
        f"Without one, the operator can add you by your subject, {user.subject}."
    )
    raise Forbidden(f"You are not a member of any organization. {hint}", code="not_a_member")


async def authenticate_session(services: Services, token: str | None) -> Person:
    """Return the user of the session `token`, or raise `Unauthenticated`."""
    user = await services.stores.sign_ins.find_user("session", token) if token else None
    if not user or user.issuer != services.identity.issuer:
        raise Unauthenticated("Your session has ended. Sign in again.")
    return user


async def sign_out(services: Services, token: str, *, everywhere: bool = False) -> None:
    """End the session `token` and, with `everywhere`, all other sessions of its user."""
    user = await services.stores.sign_ins.consume_token("session", token)
    if user and everywhere:
        await services.stores.sign_ins.delete_user_tokens(user)


def compute_csrf_token(services: Services, session_token: str) -> str:
    """Return the CSRF token for the forms of the session `session_token`."""
    return services.vault.compute_digest("form", session_token.encode())


def _build_attempt(services: Services, redirect_uri: str, cookie: str) -> Attempt:
    purposes = ("sign-in state", "sign-in nonce", "sign-in verifier")
    return Attempt(
        redirect_uri,
        *(services.vault.compute_digest(purpose, cookie.encode()) for purpose in purposes),
    )


def _require_local_identity(services: Services) -> None:
    if services.identity.issuer != LOCAL_OWNER.issuer:
        raise Conflict(
            "People sign in through the identity provider here, and not by a link. "
            "Let the first one in with `zupflow invite EMAIL --role owner`."
        )
