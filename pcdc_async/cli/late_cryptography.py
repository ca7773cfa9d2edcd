"""Importing the MySQL drivers without `cryptography`, until a login needs it.

PyMySQL, which aiomysql builds on, and asyncmy import it whenever it is installed. That takes 7 MiB.
They use it in one function, to encrypt a password for a server that has not cached it and has no
TLS. Only the command does this, since a program that calls `serve` owns its imports.
"""

import importlib
import sys
from functools import partial
from types import ModuleType
from typing import Any


def import_drivers() -> None:
    if "cryptography" in sys.modules:
        return
    sys.modules["cryptography"] = None  # type: ignore[assignment]  # importing it now fails
    try:
        from pcdc_async.mysql.drivers import FAST_INSTALLED

        modules = [importlib.import_module("pymysql._auth")]
        if FAST_INSTALLED:
            modules.append(importlib.import_module("asyncmy.auth"))
    finally:
        del sys.modules["cryptography"]
    for module in modules:
        vars(module)["sha2_rsa_encrypt"] = partial(_encrypt_for_the_first_time, module)


def _encrypt_for_the_first_time(module: ModuleType, *arguments: Any) -> Any:
    """The reload imports `cryptography`, and puts the module's own function back."""
    return importlib.reload(module).sha2_rsa_encrypt(*arguments)
