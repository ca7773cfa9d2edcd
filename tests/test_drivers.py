"""The private names of aiomysql and asyncmy that we use. Needs no server."""

import ast
import inspect
from pathlib import Path

import pytest
from asyncmy.connection import MySQLResult

from pcdc_async.mysql import drivers

PRIVATE_NAMES = {
    drivers.Aiomysql: {
        "_request_authentication": "to refuse a server without TLS before the password is sent",
        "_connect": "the public connect() gives no chance to install that check",
        "_reader": "to read replies in bulk, and up to a limit",
        "_writer": "to send queries, and to abort the connection",
    },
    drivers.Asyncmy: {
        "_request_authentication": "to notice a server without TLS before the login",
        "_ssl_context": 'to continue without TLS under tls = "preferred"',
        "_client_flag": "to tell the server so",
        "_result": "a cursor would send SHOW WARNINGS, and log warnings that quote rows",
        "_proto": "to take row packets from its buffer, and decode them later",
        "_next_seq_id": "to tell it how many packets we have taken",
        "_deprecate_eof": "to know which packet ends the rows",
        "_check_packet_is_eof": "it notes whether another result follows",
        "_transport": "to count the bytes of a reply, and to abort the connection",
    },
}


@pytest.mark.parametrize(
    ("driver", "name"),
    [(driver, name) for driver, names in PRIVATE_NAMES.items() for name in names],
)
async def test_the_library_still_has_the_name(driver, name):
    connection = driver()._new_connection(user="nobody")  # this does not connect
    owner = MySQLResult if name == "_check_packet_is_eof" else connection
    assert hasattr(owner, name), f"we need {name}: {PRIVATE_NAMES[driver][name]}"
    if callable(method := getattr(connection, name, None)):
        assert not inspect.signature(method).parameters


async def test_aiomysql_still_logs_in_through_the_method_that_we_wrap():
    """Otherwise it would send the password without TLS, and raise no error."""
    connection = drivers.Aiomysql()._new_connection(user="nobody")
    assert "await self._request_authentication()" in inspect.getsource(connection._connect)


def test_we_use_no_other_private_name():
    used = {
        node.attr
        for node in ast.walk(ast.parse(Path(drivers.__file__).read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_")
        if ast.unparse(node.value) != "self"
    }
    assert used == set().union(*PRIVATE_NAMES.values())
