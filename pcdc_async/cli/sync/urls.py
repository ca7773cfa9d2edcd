"""A URL from the command line, with its secrets kept apart from what may be shown."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import quote, unquote

from pcdc_async.api.errors import SetupError
from pcdc_async.runtime.environment import with_variables

# urlsplit cannot read PostgreSQL's lists of hosts, and its errors quote a piece of the password.
_HOST = r"(?:\[[^]/?#@]*\]|[^][:,/?#@]*)(?::\d{1,5})?"
_URL = re.compile(
    r"(?P<scheme>(?:jdbc:)?[\w+]+)://(?:(?P<user>[^:/?#]*)(?::(?P<password>[^/?#]*))?@)?"
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<path>/[^?#@]*)?(?:\?(?P<query>[^#@]*))?"
)
_VARIABLE = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)\}")
_PASSWORD_VARIABLE = re.compile(rf"://[^:/]*:{_VARIABLE.pattern}@")
_PARAMETER_VARIABLE = re.compile(rf"(?<=[?&])([\w-]+)={_VARIABLE.pattern}(?=&|$)")
_SECRET_KEY = re.compile(r"(?!.*file$).*(password|secret|token|api.?key)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Secret:
    variable: str
    """A config names this environment variable in its place."""
    value: str | None = field(repr=False)
    """None if the variable is not set."""

    def text(self, reveal: bool) -> str:
        if not reveal:
            return f"${{{self.variable}}}"
        if self.value is None:
            raise _not_set(self.variable)
        return self.value


@dataclass(frozen=True, slots=True)
class Url:
    """`user`, `hosts` and `path` are percent-encoded as they were given."""

    scheme: str
    user: str
    password: Secret | None
    hosts: str
    path: str
    parameters: dict[str, str | Secret]

    @classmethod
    def parse(cls, given: str, role: str) -> Self:
        """`role` is "source", "destination" or "state". It names the variables of the secrets."""
        password, prefix = None, f"PCDC_{role.upper()}_"
        if named := _PASSWORD_VARIABLE.search(given):  # `--print-config` does not need its value
            password = Secret(named[1], os.environ.get(named[1]))
            given = given.replace(named[0], named[0].replace(f":${{{named[1]}}}@", "@"), 1)
        in_variables = {}
        for named in _PARAMETER_VARIABLE.finditer(given):  # such a value may hold a & or a #
            if _SECRET_KEY.match(named[1]):
                in_variables[named[1]] = Secret(named[2], os.environ.get(named[2]))
                given = given.replace(named[0], "", 1)
        if not (parts := _URL.fullmatch(expanded(given))):
            raise SetupError(
                f"the {role} must look like scheme://user:password@host:port/name, with any of "
                f"/ ? # @ % in the password percent-encoded. Or put the password in "
                f"{prefix}PASSWORD"
            )
        parameters: dict[str, str | Secret] = {}
        for pair in filter(None, (parts["query"] or "").split("&")):
            key, _, value = map(unquote, pair.partition("="))
            variable = prefix + re.sub(r"\W", "_", key.upper(), flags=re.ASCII)
            parameters[key] = Secret(variable, value) if _SECRET_KEY.match(key) else value
        parameters |= in_variables
        if parts["password"]:
            password = Secret(f"{prefix}PASSWORD", unquote(parts["password"]))
        if isinstance(in_query := parameters.pop("password", None), Secret):
            password = in_query
        user, path = (parts["user"] or "").replace("@", "%40"), parts["path"] or ""
        url = cls(parts["scheme"].lower(), user, password, parts["hosts"], path, parameters)
        return url.with_password_from(f"{prefix}PASSWORD")

    def with_password_from(self, variable: str) -> Self:
        """A password that it has already wins."""
        if self.password or not os.environ.get(variable):
            return self
        return replace(self, password=Secret(variable, os.environ[variable]))

    def text(self, reveal: bool = False) -> str:
        """Without `reveal`, it has `${VARIABLE}` for each secret."""

        def encoded(value: str | Secret, safe: str = "") -> str:
            if isinstance(value, Secret) and not reveal:
                return value.text(reveal)
            plain = value.text(reveal) if isinstance(value, Secret) else value
            return quote(plain, safe, errors="surrogateescape")

        login = self.user + (f":{encoded(self.password)}" if self.password else "")
        query = "&".join(f"{encoded(k)}={encoded(v, '/:')}" for k, v in self.parameters.items())
        return f"{self.scheme}://{login}{'@' * bool(login)}{self.hosts}{self.path}" + (
            f"?{query}" if query else ""
        )

    @property
    def shown(self) -> str:
        return f"{self.scheme}://{self.hosts}{self.path}"

    @property
    def name(self) -> str:
        """What the path names, such as a database."""
        return unquote(self.path.strip("/"))

    @property
    def secrets(self) -> list[Secret]:
        values = self.password, *self.parameters.values()
        return [value for value in values if isinstance(value, Secret)]


def expanded(given: str) -> str:
    """A variable that is not set would become part of an address, so it is refused."""
    for variable in _VARIABLE.findall(given):
        if variable not in os.environ:
            raise _not_set(variable)
    return str(with_variables(given))


def _not_set(variable: str) -> SetupError:
    return SetupError(f"the environment variable {variable} is not set")
