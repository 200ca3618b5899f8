"""A fake identity provider behind `OutboundHttp`, which signs any claims that a test gives."""

import itertools

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric import ec

from zupflow.ports.outbound import OutboundError, Response

ISSUER = "https://id.example"
SETTINGS = {"identity": "oidc", "oidc_issuer": ISSUER, "oidc_audience": "zupflow"}


class FakeOidcIssuer:
    def __init__(self, clock):
        self.clock, self.name, self.down = clock, ISSUER, False
        self.requests, self.answers, self._numbers = [], {}, itertools.count()
        self.rotate()

    def rotate(self):
        self.key, self.kid = ec.generate_private_key(ec.SECP256R1()), str(next(self._numbers))

    def token(self, headers=None, **changes):
        now = self.clock.now()
        claims = {"iss": ISSUER, "aud": "zupflow", "sub": "a", "iat": now, "exp": now + 3600}
        claims |= {"email": "a@example.com", "email_verified": True} | changes
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, self.key, "ES256", {"kid": self.kid} | (headers or {}))

    async def send(self, request):
        self.requests.append(request.url)
        if self.down:
            raise OutboundError("connect", "No connection.", sent=False)
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        endpoints = ("jwks_uri", "authorization_endpoint", "token_endpoint", "userinfo_endpoint")
        responses = {
            "openid-configuration": {"issuer": self.name} | {p: f"{ISSUER}/{p}" for p in endpoints},
            "jwks_uri": {"keys": [{"kty": "unheard-of"}, key | {"kid": self.kid}]},
            **self.answers,
        }
        response = responses.get(request.url.rpartition("/")[2])
        return Response(200 if response else 400, {}, msgspec.json.encode(response))
