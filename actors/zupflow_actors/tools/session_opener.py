"""Obtaining an installation's credential and opening its MCP session with it."""

from contextlib import suppress

import trio
from msgspec import Struct

from zupflow import logs
from zupflow.core.errors import UnavailableError
from zupflow.core.tools import mcp_auth
from zupflow.core.tools.apps import Target
from zupflow.ports.tools import ToolServerError, ToolSession
from zupflow.services.context import Services
from zupflow.services.tools import credentials
from zupflow.services.tools.credentials import BearerCredential

_OPEN_TIMEOUT_SECONDS = 90
_UNVERIFIED_CREDENTIAL_SECONDS = 60

RefreshResult = BearerCredential | ToolServerError | UnavailableError


class RejectionState(Struct, frozen=True):
    """What is known about an installation's rejected credentials.

    Attributes:
        rejected_bearer: A credential that the server rejected and that has not been replaced.
        unverified_until: Set while the server has not accepted the replacement. A rejection
            before this Unix time is final, and causes no further renewal.
    """

    rejected_bearer: BearerCredential | None = None
    unverified_until: float = 0


class SessionOpener:
    """One attempt to open a session. It leaves the resulting state in `rejection`."""

    def __init__(
        self,
        services: Services,
        target: Target,
        session: ToolSession,
        credential_lock: trio.Lock,
        rejection: RejectionState,
    ) -> None:
        self.rejection = rejection
        self._services = services
        self._target = target
        self._session = session
        self._credential_lock = credential_lock

    async def open_session(self) -> RefreshResult:
        """Return the credential with which the session was opened, or the error."""
        try:
            return await self._open_or_record_failure()
        except (ToolServerError, UnavailableError) as error:
            return error
        except trio.TooSlowError:
            return ToolServerError(
                f"{self._target.app.name} did not respond within {_OPEN_TIMEOUT_SECONDS} s."
            )
        except Exception as error:
            installation_id = self._target.installation.id
            logs.log_crash("installation.crashed", error, installation_id=installation_id)
            return ToolServerError("Opening the installation's session failed. See the server log.")

    async def _open_or_record_failure(self) -> BearerCredential:
        try:
            return await self._open_with_renewal()
        except ToolServerError as error:
            if error.unauthorized:
                # The rejection may be temporary, so the next attempt sends the credential again.
                self.rejection = RejectionState(None, self.rejection.unverified_until)
                target, store = self._target, self._services.stores.installations
                await store.record_failure(target.scope, target.installation, error.reason, True)
            raise

    async def _open_with_renewal(self) -> BearerCredential:
        services, target = self._services, self._target
        rejected_bearer = self.rejection.rejected_bearer
        if rejected_bearer and services.clock.now() < self.rejection.unverified_until:
            raise credentials.build_rejected_credential_error(target)
        async with self._credential_lock:
            bearer = await credentials.get_bearer(services, target, rejected_bearer)
        unverified_until = services.clock.now() + _UNVERIFIED_CREDENTIAL_SECONDS
        self.rejection = RejectionState(None, unverified_until if rejected_bearer else 0)
        try:
            with trio.fail_after(_OPEN_TIMEOUT_SECONDS):
                await self._session.open(bearer.token)
        except ToolServerError as error:
            if scope_error := await check_missing_scopes(services, target, error.challenge):
                raise scope_error from None
            if rejected_bearer or not error.unauthorized:
                raise
            self.rejection = RejectionState(bearer)
            return await self._open_with_renewal()
        return bearer


async def check_missing_scopes(
    services: Services, target: Target, challenge: str | None
) -> ToolServerError | None:
    """Record the scopes that `challenge`, a `WWW-Authenticate` header, reports as missing.

    Returns:
        A permanent error, since a renewal would not add scopes, or `None` if none are missing.
    """
    missing_scopes = mcp_auth.parse_missing_scopes(challenge)
    if missing_scopes is None:
        return None
    reason = f"{target.app.name} needs more access for this than it was given."
    with suppress(UnavailableError):
        if target.app.uses_oauth and await services.stores.installations.record_missing_scopes(
            target.scope, target.installation, missing_scopes
        ):
            reason += " Reconnect the installation."
    return ToolServerError(reason, transient=False)
