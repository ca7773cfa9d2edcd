"""Authenticates a caller by its bearer token."""

import hmac
import time
from dataclasses import dataclass
from typing import Any

import jwt

from pcdc_plugins.history.definitions.values import text_of
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.settings import Settings

_REASONS: dict[type[Exception], str] = {
    jwt.InvalidSignatureError: "its signature was not made with client_secret",
    jwt.InvalidAlgorithmError: "its algorithm must be HS256",
    jwt.InvalidAudienceError: "its aud is not the client_audience of history.toml",
    jwt.ImmatureSignatureError: "its nbf lies more than client_leeway in the future",
}


@dataclass(frozen=True, slots=True)
class Caller:
    client: str | None = None
    """The `sub` of a client's token. It is None for a service token."""
    read_only: bool = False
    lists: list[int | str] | None = None
    """A service token may be limited to the lists with these hids or names."""


_SERVICE = Caller()


def caller_of(authorization: str, settings: Settings) -> Caller:
    scheme, _, token = authorization.partition(" ")
    presented = token.strip().encode(errors="replace")
    if scheme.lower() != "bearer" or not presented:
        raise Refused("a token is required: send Authorization: Bearer TOKEN", 401)
    if hmac.compare_digest(presented, settings.service_token.get_secret_value().encode()):
        return _SERVICE
    for known in settings.tokens.values():
        if hmac.compare_digest(presented, known.token.get_secret_value().encode()):
            return Caller(None, known.read_only, known.lists)
    if not settings.client_secret:
        raise _invalid("it is no service token, and no client_secret is set")
    claims = _claims(presented, settings)
    # The leeway is for an issuer whose clock is ahead. It must not make a token last longer.
    if int(claims["exp"]) <= time.time():
        raise Refused("the token has expired", 401)
    sub = claims["sub"]
    # JSON can spell half of a surrogate pair, which is not text.
    if isinstance(sub, str) and sub.encode(errors="replace").decode() != sub:
        raise _invalid("its sub is not valid Unicode")
    if not (client := text_of(sub)):
        raise _invalid("its sub must be a number or some text")
    return Caller(client)


def _claims(token: bytes, settings: Settings) -> dict[str, Any]:
    try:
        return jwt.decode(
            token,
            settings.client_secret.get_secret_value(),
            algorithms=["HS256"],
            audience=settings.client_audience or None,
            leeway=settings.client_leeway,
            # We accept a numeric `sub`, and the issuer's clock may be ahead of ours.
            options={"require": ["exp", "sub"], "verify_sub": False, "verify_iat": False},
        )
    except jwt.ExpiredSignatureError:
        raise Refused("the token has expired", 401) from None
    except jwt.MissingRequiredClaimError as error:
        raise Refused(f"the token lacks the claim {error.claim}", 401) from None
    except (jwt.PyJWTError, TypeError, OverflowError, RecursionError) as error:
        reason = "it is no service token, and no JWT with well-formed claims"
        raise _invalid(_REASONS.get(type(error), reason)) from None


def _invalid(reason: str) -> Refused:
    return Refused(f"the token is not valid: {reason}", 401)
