"""What the driver's errors mean to the daemon. No message here quotes a row or a secret."""

import re
import ssl

import asyncpg

from pcdc_async import Rejected, SetupError, Unavailable

DRIVER_ERRORS = OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError

# These are SQLSTATE codes, or the classes that they start with.
# A lost connection, a read-only server, a rollback, a full server, a lock, a shutdown, an I/O error
_PASSES = "08", "25", "40", "53", "55P03", "55006", "57", "58"
# A value that does not fit, NOT NULL, CHECK, and a row or an index entry that is too large
_REFUSES_A_ROW = "22", "23502", "23514", "54000"
# These name only objects.
_SAFE_TO_REPEAT = "0A", "21", "23", "28", "3D", "3F", "42", "54", "55"


def translate(error: BaseException, subject: str) -> Exception:
    if isinstance(error, Unavailable):
        return error
    if isinstance(error, ssl.SSLCertVerificationError):
        return SetupError(
            f"{subject}: its certificate is not trusted ({error.verify_message}): "
            "check the host and sslrootcert in url"
        )
    if not isinstance(error, asyncpg.PostgresError):
        return Unavailable(f"{subject}: {str(error) or 'no answer in time'}")
    code, message = error.sqlstate or "", error.args[0]
    if code == "55P03":
        return Unavailable(
            f"{subject} is locked by another session: look for a long transaction in "
            "pg_stat_activity"
        )
    if code.startswith(_PASSES):
        return Unavailable(f"{subject}: {message}")
    if code.startswith(_REFUSES_A_ROW):
        return Rejected(f"{subject} refused a row: {_without_values(error)}")
    if code.startswith("2B"):
        return SetupError(f"{subject}: {message}: {error.detail}: drop what depends on it")
    if code.startswith(_SAFE_TO_REPEAT):
        return SetupError(f"{subject}: {message}: {_remedy(code)}")
    return RuntimeError(f"{subject}: {_without_values(error)}. The server's log has more")


def _remedy(code: str) -> str:
    if code.startswith("28"):
        return "check the user, the password and sslmode in url, and the server's pg_hba.conf"
    if code == "3D000":
        return "run CREATE DATABASE, or name another in url"
    if code == "42501":
        return "our user must own the table, and needs GRANT USAGE, CREATE ON SCHEMA"
    if code.startswith("23"):
        return "drop that constraint, since rows arrive in any order"
    return "undo what was changed there by hand, or drop the table, which is then loaded again"


def _without_values(error: asyncpg.PostgresError) -> str:
    if (error.sqlstate or "").startswith(_SAFE_TO_REPEAT):
        return str(error.args[0])
    words = re.findall("[A-Z][a-z]*", type(error).__name__.removesuffix("Error"))
    return f"{' '.join(words).lower()} (SQLSTATE {error.sqlstate})"
