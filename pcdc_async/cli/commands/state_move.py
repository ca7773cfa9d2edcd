"""`state move`: carry the state to another store, while no daemon runs."""

import json
import re
from argparse import Namespace

from pydantic import ValidationError

from pcdc_async.api.errors import SetupError
from pcdc_async.config import StateFileSettings, StateSettings, state_settings
from pcdc_async.runtime.settings_files import explain
from pcdc_async.service.connecting import connect
from pcdc_async.service.node import Node
from pcdc_async.source.matching import listed
from pcdc_async.state.moving import move
from pcdc_async.state.on_mysql import OnMySQL
from pcdc_async.state.opening import elsewhere

_PASSWORD = re.compile(r"(://[^/:]*:)([^/]+)(?=@)|([?&]password=)([^&]+)")
_VARIABLE = re.compile(r"\$\{\w+\}")


async def main(node: Node, arguments: Namespace) -> bool:
    settings = _target(arguments.url)
    if names := [c.name or f"{c.tables}" for c in node.settings.capture if c.hard_deletes]:
        raise SetupError(
            f"hard_deletes needs our tables on the source, and is set for {listed(names)}. "
            "`compare` does its job: set compare = true, run `pcdc-async --once`, and then "
            "remove hard_deletes"
        )
    await connect(node)
    target = elsewhere(settings) if settings else OnMySQL(node.database, node.clock, is_source=True)
    try:
        await target.connect()
        tables, rows = await move(node.state, target)
    finally:
        target.close()
    print(f"Copied {rows:,} rows of {tables:,} tables from {node.state.name} to {target.name}.")
    print(f"Before a daemon starts, {_change_of_config(settings, arguments.url)}")
    print(
        "The old state is as it was, and no daemon may use it again. To take it away, run "
        "`pcdc-async remove '*'` with the old config."
    )
    return True


def _target(url: str) -> StateSettings | None:
    """None is the source."""
    try:
        return None if url == "source" else state_settings({"url": url})
    except ValidationError as error:
        raise SetupError(f"the new place of the state: {explain(error)}") from None
    except ValueError:
        raise SetupError(
            "the new place of the state must be sqlite:///FILE, mysql://user@host/database, "
            "or the word `source`"
        ) from None


def _change_of_config(settings: StateSettings | None, url: str) -> str:
    if not settings:
        return "take [state] out of every config, and PCDC_STATE__* out of the environment."
    if isinstance(settings, StateFileSettings):
        shown = url = settings.url  # which is absolute
    else:
        shown = _PASSWORD.sub(_without_password, url)
    quoted = json.dumps(shown, ensure_ascii=False)
    hint = "Set STATE_PASSWORD to the password.\n" * (shown != url)
    return f"put this in every config:\n\n[state]\nurl = {quoted}\n\n{hint}".removesuffix("\n")


def _without_password(found: re.Match[str]) -> str:
    before, password = filter(None, found.groups())
    return found[0] if _VARIABLE.fullmatch(password) else before + "${STATE_PASSWORD}"
