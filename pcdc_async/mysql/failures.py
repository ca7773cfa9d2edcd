"""Translating the errors of drivers and servers into one exception class."""

import ssl
from enum import IntEnum

from pcdc_async.api.errors import SetupError


class Code(IntEnum):
    """The error numbers that we act on."""

    STORAGE_FAILED = 1030
    DATABASE_DENIED = 1044
    LOGIN_DENIED = 1045
    NO_DATABASE_SELECTED = 1046
    NO_DATABASE = 1049
    NO_COLUMN = 1054
    DUPLICATE_KEY = 1062
    SYNTAX = 1064
    HOST_DENIED = 1130
    TABLE_DENIED = 1142
    COLUMN_DENIED = 1143
    NO_TABLE = 1146
    NO_INDEX = 1176
    LOCK_TIMEOUT = 1205
    DEADLOCK = 1213
    PRIVILEGE_NEEDED = 1227
    TABLE_CHANGED = 1412
    TRIGGER_NEEDS_SUPER = 1419
    CANNOT_PREPARE = 1461
    STATEMENT_BINLOG = 1665
    SOCKET_LOGIN_DENIED = 1698
    PASSWORD_EXPIRED = 1862
    DRIVER_FAILED = 2000
    CANNOT_CONNECT = 2003
    SERVER_GONE = 2006
    CONNECTION_LOST = 2013
    UNKNOWN_LOGIN_PLUGIN = 2059
    ACCOUNT_LOCKED = 3118
    TLS_REQUIRED = 3159
    CANNOT_CONVERT = 3854


DENIED = {Code.DATABASE_DENIED, Code.TABLE_DENIED, Code.COLUMN_DENIED, Code.PRIVILEGE_NEEDED}

# A primary that has been demoted answers writes with one of these.
READ_ONLY = {1290, 1792, 1836}

_PAST_DEADLINE = {1969, 3024}  # MariaDB uses the first, and MySQL the second

# The server has too many connections (three codes), is shutting down, or has ended the statement.
_TRANSIENT = {1040, 1203, 1226, 1053, 1317, 1927, *_PAST_DEADLINE}
_TRANSIENT |= READ_ONLY | {Code.LOCK_TIMEOUT, Code.DEADLOCK, Code.TABLE_CHANGED}
_TRANSIENT |= {Code.STORAGE_FAILED}
# A cluster has refused a commit that conflicts with another node's, or this node has lost contact.
_TRANSIENT |= {3101, 3100, 1180, 1047}
_TRANSIENT |= {2002, Code.CANNOT_CONNECT, Code.SERVER_GONE, Code.CONNECTION_LOST}

_LOGIN_FIXES: dict[int, str] = {
    Code.LOGIN_DENIED: "check user and password, and whether the account requires TLS",
    Code.SOCKET_LOGIN_DENIED: "check user and password",
    Code.HOST_DENIED: "create the account for this host with CREATE USER",
    Code.PASSWORD_EXPIRED: "set a new password with ALTER USER",
    Code.UNKNOWN_LOGIN_PLUGIN: "give the account caching_sha2_password or mysql_native_password",
    Code.ACCOUNT_LOCKED: "run ALTER USER ... ACCOUNT UNLOCK",
    Code.TLS_REQUIRED: "set tls = true",
}

_WRONG_HOST = {62, 64}  # OpenSSL's codes for a wrong host name and a wrong IP address


class DatabaseError(Exception):
    """A statement failed. After a lost connection it may have taken effect anyway."""

    def __init__(self, code: int, message: str, *, timed_out: bool = False) -> None:
        super().__init__(f"{message} (error {code})")
        self.code = code
        self.message = message
        self.timed_out = timed_out or code in _PAST_DEADLINE
        """Whether the statement passed its deadline, on the server's side or on ours."""

    @property
    def transient(self) -> bool:
        """Whether the same statement may succeed later, without any fix."""
        return self.code in _TRANSIENT

    @property
    def is_from_server(self) -> bool:
        """Whether the server gave this as its answer, so that the statement has ended."""
        return not 2000 <= self.code < 3000


class ReplyTooLarge(Exception):
    """The server sent more than the caller's `max_bytes`."""


def translate(error: Exception, address: str, is_connected: bool) -> DatabaseError:
    match error.args:
        case (int(code), str(message)) if code and not isinstance(error, OSError):
            return DatabaseError(code, message)
    what = f"{type(error).__name__}: {error}"
    # A dropped connection raises many kinds of error. Under uvloop one is a plain RuntimeError.
    if isinstance(error, OSError) or not is_connected:
        lost = f"lost the connection to MySQL at {address} ({what})"
        return DatabaseError(Code.CONNECTION_LOST, lost)
    return DatabaseError(Code.DRIVER_FAILED, f"the driver for MySQL at {address} failed: {what}")


def login_failure(error: Exception, address: str) -> DatabaseError | SetupError:
    cause = error.__cause__ or error.__context__ or error
    if isinstance(cause, ssl.SSLCertVerificationError):
        fix = 'set tls_ca to its CA, or only encrypt with tls = "required" and no tls_ca'
        if cause.verify_code in _WRONG_HOST:
            fix = "use the host that it names, or set tls_check_hostname = false"
        problem = f"the certificate of MySQL at {address} is not trusted ({cause.verify_message})"
        return SetupError(f"{problem}: {fix}")
    # uvloop raises a plain RuntimeError for a write to a connection that has just been closed.
    is_dropped = isinstance(error, RuntimeError) and "closed" in str(error)
    if isinstance(error, TimeoutError) or isinstance(cause, OSError) or is_dropped:
        reason = f"cannot connect to MySQL at {address}: {str(cause) or 'timed out'}"
        return DatabaseError(Code.CANNOT_CONNECT, reason)
    failure = translate(error, address, is_connected=True)
    if failure.code in _LOGIN_FIXES:
        return SetupError(f"MySQL at {address}: {failure}: {_LOGIN_FIXES[failure.code]}")
    return failure
