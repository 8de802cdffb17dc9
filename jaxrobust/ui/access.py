"""Who may use the page. Other users of the machine can reach its port, so as in Jupyter it takes a token.

The token is new at each start. A browser trades it for a cookie, which outlasts a restart so that an open
editor can still save.
"""

import hashlib
import hmac
import os
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import platformdirs

if TYPE_CHECKING:
    from starlette.requests import HTTPConnection

_KEY_BYTES = 32
_COOKIE_DAYS = 30


class Access(NamedTuple):
    token: str
    cookie: str

    @classmethod
    def to(cls, store: Path) -> "Access":
        return cls(secrets.token_hex(24), hmac.new(_key(), os.fsencode(store), "sha256").hexdigest())

    @property
    def set_cookie(self) -> str:
        lasts = _COOKIE_DAYS * 24 * 3600
        return f"{self._name}={self.cookie}; Path=/; Max-Age={lasts}; HttpOnly; SameSite=Strict"

    def has_token(self, request: "HTTPConnection") -> bool:
        return _same(request.query_params.get("token", ""), self.token)

    def has_cookie(self, request: "HTTPConnection") -> bool:
        return _same(request.cookies.get(self._name, ""), self.cookie)

    @property
    def _name(self) -> str:
        """All ports share their cookies, so each store's has a name of its own."""
        return f"jaxrobust-{hashlib.sha256(self.cookie.encode()).hexdigest()[:12]}"


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _key() -> bytes:
    """Kept apart from the store, which may be shared or copied. If it cannot be kept, it serves one start."""
    path, key = platformdirs.user_state_path("jaxrobust", False) / "page-key", secrets.token_bytes(_KEY_BYTES)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if not file.tell():
                file.write(key)
            file.seek(0)
            kept = file.read(_KEY_BYTES)
    except OSError:
        return key
    return kept if len(kept) == _KEY_BYTES else key
