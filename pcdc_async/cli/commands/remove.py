"""`remove`: take away the state and triggers of captures, whether or not the config has them."""

import sys
from argparse import Namespace
from collections.abc import Iterator

from pcdc_async.api.errors import SetupError
from pcdc_async.service.connecting import connect
from pcdc_async.service.discovery import discover
from pcdc_async.service.holding import paused
from pcdc_async.service.node import Node
from pcdc_async.source.matching import choose, listed
from pcdc_async.state.inventory import Installed, Inventory


async def main(node: Node, arguments: Namespace) -> bool:
    await connect(node)
    inventory = await Inventory.read(node.store)
    names = choose(arguments.names, inventory.captures, "there is state of")
    found = await discover(node, node.settings)
    is_last = len(names) == len(inventory.captures) and not await node.presence.others()
    await inventory.require_right_to_drop(names, with_shared=is_last)
    print("This will remove, and leave all copies as they are:")
    for name in names:
        print(f"{name}:", *_what_goes(inventory.captures[name]), sep="\n  ")
    if is_last:
        print(f"No other capture is left, so also the shared tables {', '.join(inventory.shared)}")
    if not (arguments.yes or _is_confirmed()):
        raise SetupError("nothing was removed: answer y, or add --yes")

    async with paused(node, names) as running:
        inventory = await Inventory.read(node.store)
        for name in (name for name in names if name in inventory.captures):
            await inventory.remove(inventory.captures[name])
            await node.store.controls.set_mode([name], "removed")
            await node.store.controls.set_names(name, None)
            running[:] = [other for other in running if other != name]
    # The control keeps a running daemon from making the state again. A dropped table may come back.
    has_daemons = bool(await node.presence.others())
    dropped = {skipped.capture for skipped in found.skipped if skipped.is_dropped}
    for name in dropped.intersection(names) if has_daemons else names:
        await inventory.remove_control(name)
    if is_last and not has_daemons and inventory.captures.keys() <= set(names):
        await inventory.remove_shared()
    print(f"Removed: {listed(names)}")
    print(
        "A copy that is loaded anew loses the rows that the source lacks by then, if the capture "
        "has `compare` or `hard_deletes`, or the config has [state]."
    )
    if left := [capture.name for capture in found.captures if capture.name in names]:
        print(
            f"The config still has these, so a restart or a reload loads them anew: {listed(left)}"
        )
    return True


def _what_goes(installed: Installed) -> Iterator[str]:
    yield from (f"trigger {trigger}" for trigger in installed.triggers)
    if installed.may_have_hidden_triggers:
        yield (
            f"NOT table {installed.notes}: triggers that this account cannot see may write to it. "
            "Run this again as an account with the TRIGGER privilege"
        )
    elif installed.notes:
        yield f"table {installed.notes}, with any deletes that are not yet delivered"
    if installed.progress:
        yield f"table {installed.progress}"
    yield "its ledger and dead letters, if any"


def _is_confirmed() -> bool:
    print("Go on? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
