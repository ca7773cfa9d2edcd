"""`state`: each action has a module of its own."""

from argparse import Namespace
from importlib import import_module

from pcdc_async.service.node import Node


async def main(node: Node, arguments: Namespace) -> bool:
    action = import_module(f"pcdc_async.cli.commands.state_{arguments.action}")
    return bool(await action.main(node, arguments))
