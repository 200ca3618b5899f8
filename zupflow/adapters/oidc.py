"""The identity adapter for OpenID Connect providers."""

import math
from contextlib import suppress
from typing import Any, TypeVar

import jwt
import msgspec
import trio
from msgspec import Struct

from zupflow import logs
from zupflow.core import oauth
from zupflow.core.errors import Unauthenticated, UnavailableError
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.settings import HttpUrl, Settings
from zupflow.core.tenancy.members import Person, normalize_email
from zupflow.ports.clock import Clock
from zupflow.ports.identity import Attempt
from zupflow.ports.outbound import Credential, OutboundError, OutboundHttp, Request

T = TypeVar("T")

_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_LEEWAY_SECONDS = 60
_MAX_TOKEN_AGE_SECONDS = 24 * 3600
_KEY_CACHE_TTL_SECONDS = 600  # how long a revoked signing key can remain trusted
_MAX_STALE_KEY_SECONDS = 24 * 3600  # the same, while the provider is unreachable
_MIN_REFETCH_INTERVAL_SECONDS = 10  # so that unknown key IDs cannot flood the provider
_ISSUER_ALIASES = {"https://accounts.google.com": ["accounts.google.com"]}
# PyJWT reads the system clock, so `_validate_claims` checks the times against the `Clock` port.
_JWT_DECODE_OPTIONS: Any = {
    "require": ["exp", "iat", "iss", "aud", "sub"],
    **{f"verify_{claim}": False for claim in ("exp", "iat", "nbf")},
}


class _OidcProviderMetadata(Struct):
    issuer: str
    jwks_uri: HttpUrl
    authorization_endpoint: str = ""
    token_endpoint: str = ""
    userinfo_endpoint: str = ""
    token_endpoint_auth_methods_supported: list[str] = []


class _JsonWebKeySet(Struct):
    keys: list[Json]


class _OidcTokenResponse(Struct):
    id_token: str
    access_token: str = ""


class _OidcProfile(Struct, kw_only=True):
    sub: str
    name: str | None = None
    email: str | None = None
    email_verified: bool | str | None = None  # Cognito and Apple send a string


class _IdTokenClaims(_OidcProfile, kw_only=True):
    exp: float
    iat: float
    nbf: float = 0
    azp: str | None = None
    nonce: str | None = None


class OidcIdentity:
    """An `Identity` that verifies ID tokens against the issuer's cached signing keys."""

    def __init__(self, settings: Settings, outbound: OutboundHttp, clock: Clock) -> None:
        assert settings.oidc_issuer and settings.oidc_audience
        self.issuer = settings.oidc_issuer
        self._audience = settings.oidc_audience
        self._client_id = settings.oidc_client_id or settings.oidc_audience
        self._client_secret = settings.oidc_client_secret
        self._outbound, self._clock = outbound, clock
        self._metadata: _OidcProviderMetadata | None = None
        self._keys: list[Json] = []
        self._loaded_at = self._last_attempt_at = -math.inf
        self._last_error_message = ""
        self._load_lock = trio.Lock()

    async def verify(self, token: str) -> Person:
        return self._build_user(await self._verify_token(token, self._audience))

    async def sign_in_url(self, attempt: Attempt) -> str:
        metadata = await self._get_metadata(_KEY_CACHE_TTL_SECONDS)
        if not metadata.authorization_endpoint.startswith(("https://", "http://")):
            raise UnavailableError("The identity provider has no authorization endpoint.")
        fields = oauth.build_authorization_request(
            self._client_id, attempt.redirect_uri, attempt.state, attempt.verifier
        )
        fields |= {"scope": "openid email profile", "nonce": attempt.nonce}
        return oauth.add_query_parameters(metadata.authorization_endpoint, fields)

    async def redeem(self, attempt: Attempt, code: str) -> Person:
        metadata = await self._get_metadata(_KEY_CACHE_TTL_SECONDS)
        auth_methods = metadata.token_endpoint_auth_methods_supported
        body, basic_credentials = oauth.build_token_request(
            oauth.build_code_grant(code, attempt.redirect_uri, attempt.verifier),
            self._client_id,
            self._client_secret,
            oauth.choose_client_auth(auth_methods, has_secret=bool(self._client_secret)),
        )
        credential = Credential(basic_credentials, prefix="Basic ") if basic_credentials else None
        tokens = await self._fetch_json(
            metadata.token_endpoint, _OidcTokenResponse, body, credential
        )
        claims = await self._verify_token(tokens.id_token, self._client_id)
        if claims.nonce != attempt.nonce:
            raise _build_token_error("it belongs to another attempt to sign in")
        is_complete = claims.email is not None and claims.email_verified is not None
        if is_complete or not (metadata.userinfo_endpoint and tokens.access_token):
            return self._build_user(claims)
        # In the code flow a provider may leave the profile, or only `email_verified` (Okta), out of
        # the ID token. The address and its verification are then both taken from userinfo.
        bearer_credential = Credential(tokens.access_token)
        try:
            profile = await self._fetch_json(
                metadata.userinfo_endpoint, _OidcProfile, credential=bearer_credential
            )
        except UnavailableError as error:
            if claims.email is None:
                raise
            logs.warning("identity.provider_unavailable", reason=error.message)
            return self._build_user(claims)  # An existing member needs no verified address.
        profile.name = profile.name or claims.name
        return self._build_user(profile if profile.sub == claims.sub else claims)

    def _build_user(self, profile: _OidcProfile) -> Person:
        is_verified = profile.email and profile.email_verified in (True, "true")
        email = normalize_email(profile.email or "") if is_verified else None
        name = json_codec.sanitize_text(profile.name or email or profile.sub)[:200]
        return Person(self.issuer, profile.sub, name, email)

    async def _verify_token(self, token: str, audience: str) -> _IdTokenClaims:
        try:
            header = jwt.get_unverified_header(token)
        except jwt.PyJWTError:
            raise _build_token_error("it is not a JWT") from None
        if header.get("alg") not in _ALGORITHMS:
            raise _build_token_error("it is not signed with an asymmetric key")
        # If no cached key verifies the signature, reload the keys: the provider may have rotated
        # them.
        for max_age in (_KEY_CACHE_TTL_SECONDS, 0):
            await self._get_metadata(max_age)
            if claims := self._decode_token(token, header, audience):
                return self._validate_claims(claims, audience)
        raise _build_token_error("none of the provider's keys signed it")

    def _decode_token(self, token: str, header: Json, audience: str) -> _IdTokenClaims | None:
        assert self._metadata
        issuers = [self._metadata.issuer, *_ISSUER_ALIASES.get(self._metadata.issuer, [])]
        for key in self._find_signing_keys(header):
            try:
                payload = jwt.decode(
                    token, key, _ALGORITHMS, _JWT_DECODE_OPTIONS, audience=audience, issuer=issuers
                )
                return msgspec.convert(payload, _IdTokenClaims)
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
                continue
            except jwt.InvalidAudienceError:
                raise _build_token_error("its audience is not ZUPFLOW_OIDC_AUDIENCE") from None
            except jwt.InvalidIssuerError:
                raise _build_token_error("its issuer is not ZUPFLOW_OIDC_ISSUER") from None
            except (jwt.PyJWTError, msgspec.ValidationError):
                raise _build_token_error("a claim is missing or malformed") from None
        return None

    def _find_signing_keys(self, header: Json) -> list[jwt.PyJWK]:
        """Return the provider's keys for `header`. Its `jku`, `jwk` and `x5u` are ignored."""
        keys = []
        for key in self._keys:
            is_kid_match = header.get("kid") in (None, key.get("kid"))
            if (
                is_kid_match
                and key.get("use", "sig") == "sig"
                and key.get("alg") in (None, header["alg"])
            ):
                with suppress(jwt.PyJWTError, ValueError, TypeError):  # a key of another type
                    keys.append(jwt.PyJWK(key, header["alg"]))
        return keys

    def _validate_claims(self, claims: _IdTokenClaims, audience: str) -> _IdTokenClaims:
        now = self._clock.now()
        if claims.exp <= now - _LEEWAY_SECONDS or claims.iat < now - _MAX_TOKEN_AGE_SECONDS:
            raise _build_token_error("it has expired")
        if max(claims.iat, claims.nbf) > now + _LEEWAY_SECONDS:
            raise _build_token_error("it is not valid yet, so check the server's clock")
        if audience == self._client_id and claims.azp not in (None, self._client_id):
            raise _build_token_error("it was issued to another client")
        identifiers = claims.sub + (claims.email or "")
        if not 0 < len(claims.sub) <= 255 or json_codec.sanitize_text(identifiers) != identifiers:
            raise _build_token_error("a claim is missing or malformed")
        return claims

    async def _get_metadata(self, max_age: float) -> _OidcProviderMetadata:
        if self._clock.now() - self._loaded_at >= max_age:
            async with self._load_lock:
                if self._clock.now() - self._last_attempt_at >= _MIN_REFETCH_INTERVAL_SECONDS:
                    await self._refresh_metadata()
        if not self._metadata or self._clock.now() - self._loaded_at > _MAX_STALE_KEY_SECONDS:
            raise UnavailableError(
                self._last_error_message, retry_after=_MIN_REFETCH_INTERVAL_SECONDS
            )
        return self._metadata

    async def _refresh_metadata(self) -> None:
        try:
            url = f"{self.issuer.rstrip('/')}/.well-known/openid-configuration"
            metadata = await self._fetch_json(url, _OidcProviderMetadata)
            if not oauth.is_same_issuer(metadata.issuer, self.issuer):
                raise UnavailableError(
                    f"ZUPFLOW_OIDC_ISSUER is {self.issuer!r}, but must equal the `issuer` in the "
                    f"identity provider's configuration, {metadata.issuer[:200]!r}."
                )
            self._keys = (await self._fetch_json(metadata.jwks_uri, _JsonWebKeySet)).keys
            self._metadata, self._loaded_at = metadata, self._clock.now()
        except UnavailableError as error:
            self._last_error_message = error.message
            logs.warning("identity.provider_unavailable", reason=error.message)
        self._last_attempt_at = self._clock.now()

    async def _fetch_json(
        self, url: str, model_type: type[T], form: bytes = b"", credential: Credential | None = None
    ) -> T:
        request = Request(
            "POST" if form else "GET",
            url,
            oauth.FORM_HEADERS if form else {"accept": "application/json"},
            form,
            credential,
            timeout=oauth.RESPONSE_TIMEOUT_SECONDS,
            max_bytes=oauth.MAX_RESPONSE_BYTES,
            repeatable=not form,
        )
        try:
            response = await self._outbound.send(request)
            if form and response.status in (400, 401):
                raise Unauthenticated(
                    "The identity provider refused the code. Sign in again, and if this persists, "
                    "check ZUPFLOW_OIDC_CLIENT_SECRET."
                )
            if response.status != 200:
                raise UnavailableError(
                    f"The identity provider answered with status {response.status}."
                )
            return msgspec.json.decode(response.body, type=model_type)
        except OutboundError as error:
            raise UnavailableError(
                f"The identity provider is unreachable. {error.message}"
            ) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise UnavailableError(
                "The identity provider's response is not valid OpenID Connect."
            ) from None


def _build_token_error(reason: str) -> Unauthenticated:
    return Unauthenticated(f"This token is refused: {reason}.")
