"""Who is asking. Tokens and session cookies are long and random, so only their digests are stored."""

import hashlib
import re
import secrets
import time

from msgspec import Struct

from jobcube.errors import InvalidInput, NotFound
from jobcube.store.database import transaction
from jobcube.store.reports import optional_timestamp, timestamp
from jobcube.store.store import Store

SESSION_SECONDS = 14 * 86400
_ID_LENGTH = 10
_USER = re.compile(r"[A-Za-z0-9][\w.@-]{0,62}", re.ASCII)


class Caller(Struct, frozen=True):
    user: str
    admin: bool
    token: str = ""  # Its digest.
    session: str | None = None  # The cookie, if that is how they came.

    @property
    def scope(self) -> str | None:
        """Whose runs they reach. None is everyone's."""
        return None if self.admin else self.user

    @property
    def csrf(self) -> str | None:
        return self.session and _digest(f"csrf {self.session}")


class TokenReport(Struct, frozen=True, kw_only=True):
    id: str
    user: str
    admin: bool
    created_at: str
    revoked_at: str | None


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class Tokens:
    def __init__(self, store: Store) -> None:
        self._database = store.database

    def create(self, user: str, admin: bool) -> str:
        if not _USER.fullmatch(user):
            raise InvalidInput(f"'{user}' cannot name a user; use up to 63 letters, digits and '._@-'")
        token = f"jc_{secrets.token_urlsafe(32)}"
        with transaction(self._database):
            row = (_digest(token), user, admin, time.time())
            self._database.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, NULL)", row)
        return token

    def all(self) -> list[TokenReport]:
        return [
            TokenReport(
                id=digest[:_ID_LENGTH],
                user=user,
                admin=bool(admin),
                created_at=timestamp(created_at),
                revoked_at=optional_timestamp(revoked_at),
            )
            for digest, user, admin, created_at, revoked_at in self._database.execute(
                "SELECT * FROM tokens ORDER BY rowid"
            )
        ]

    def revoke(self, name: str) -> list[str]:
        """The token itself, its id, or a user for all of theirs. Returns the ids."""
        with transaction(self._database):
            revoked = self._database.execute(
                "UPDATE tokens SET revoked_at = coalesce(revoked_at, ?) "
                f"WHERE digest = ? OR ? IN (user, substr(digest, 1, {_ID_LENGTH})) RETURNING digest",
                (time.time(), _digest(name), name),
            ).fetchall()
        if not revoked:
            raise NotFound("there is no such token or user; see `jobcube token list`")
        return [digest[:_ID_LENGTH] for (digest,) in revoked]

    def bearer(self, token: str) -> Caller | None:
        return self._holder(_digest(token))

    def visitor(self, session: str) -> Caller | None:
        query = "SELECT token FROM sessions WHERE digest = ? AND expires_at > ?"
        row = self._database.execute(query, (_digest(session), time.time())).fetchone()
        return self._holder(row[0], session) if row else None

    def still_valid(self, caller: Caller) -> bool:
        return bool(self.visitor(caller.session) if caller.session else self._holder(caller.token))

    def standing(self, user: str) -> Caller | None:
        """The most that the user's tokens allow today, for what is done in their absence."""
        query = "SELECT max(admin) FROM tokens WHERE user = ? AND revoked_at IS NULL"
        (admin,) = self._database.execute(query, (user,)).fetchone()
        return None if admin is None else Caller(user, bool(admin))

    def open_session(self, caller: Caller) -> Caller:
        session, now = secrets.token_urlsafe(32), time.time()
        with transaction(self._database):
            self._database.execute("DELETE FROM sessions WHERE expires_at < ?", (now,))
            row = (_digest(session), caller.token, now + SESSION_SECONDS)
            self._database.execute("INSERT INTO sessions VALUES (?, ?, ?)", row)
        return Caller(caller.user, caller.admin, caller.token, session)

    def close_session(self, session: str) -> None:
        with transaction(self._database):
            self._database.execute("DELETE FROM sessions WHERE digest = ?", (_digest(session),))

    def _holder(self, digest: str, session: str | None = None) -> Caller | None:
        query = "SELECT user, admin FROM tokens WHERE digest = ? AND revoked_at IS NULL"
        row = self._database.execute(query, (digest,)).fetchone()
        return Caller(row[0], bool(row[1]), digest, session) if row else None
