"""The commands of `pcdc-history`. Each function returns its exit code."""

from argparse import Namespace
from pathlib import Path

import msgspec
from pydantic import ValidationError

from pcdc_async import SetupError
from pcdc_async.toolkit import explain, load_settings
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.values import to_json
from pcdc_plugins.history.double_run import status
from pcdc_plugins.history.double_run.steps import DoubleRun
from pcdc_plugins.history.importing.run import import_file
from pcdc_plugins.history.importing.source import Options
from pcdc_plugins.history.live.store import Store
from pcdc_plugins.history.settings import Settings
from pcdc_plugins.history.storage.catalog import Catalog, entry_of
from pcdc_plugins.history.storage.clusters import Clusters, database_errors
from pcdc_plugins.history.storage.models import open_model
from pcdc_plugins.history.storage.old_data import OldData

MAX_FILE_BYTES = 4 * 2**20
_SAMPLE_PAGES = 5


async def run(arguments: Namespace) -> int:
    if arguments.command == "demo":
        from pcdc_plugins.history.cli.demo import demo

        return await demo()
    settings = load_settings(Settings, getattr(arguments, "config", Path("history.toml")))
    if arguments.command == "serve":
        # This import is slow, and the other commands do not need it.
        from pcdc_plugins.history.http.server import serve

        await serve(settings, arguments.role)
        return 0
    if arguments.command == "import":
        return await _import(settings, arguments)
    clusters = Clusters(settings)
    try:
        return await _COMMANDS[arguments.command](Catalog(clusters), arguments)
    finally:
        await clusters.close()


async def _define(catalog: Catalog, arguments: Namespace) -> int:
    definitions = _read_definitions(arguments.file)
    known = [document["_id"] for document in await catalog.documents()]
    for definition in definitions:
        if definition.hid not in known:
            await _report_old_data(catalog, definition, _SAMPLE_PAGES)
    await catalog.define(definitions)
    for definition in definitions:
        print(f"defined list {definition.hid} ({definition.type})")
    return 0


async def _check(catalog: Catalog, arguments: Namespace) -> int:
    findings = 0
    for definition in _read_definitions(arguments.file):
        old = await _report_old_data(catalog, definition)
        findings += len(old.findings)
        if not old.lists:
            print(f"list {definition.hid}: found no data of another program")
    return 1 if findings else 0


async def _report_old_data(
    catalog: Catalog, definition: Definition, max_pages: int | None = None
) -> OldData:
    old = OldData(open_model(definition, catalog.clusters))
    await old.read(max_pages)
    if old.lists:
        print(f"list {definition.hid}: another program wrote {old.entries} entries, ", end="")
        print(f"in {old.lists} lists", *old.findings, sep="\n  ")
    if not old.complete:
        print(f"list {definition.hid}: only some keys were read. pcdc-history check reads them all")
    return old


def _read_definitions(path: Path) -> list[Definition]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise SetupError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        given = msgspec.json.decode(text)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise SetupError(f"{path} is not valid JSON: {error}") from None
    definitions = []
    for position, fields in enumerate(given if isinstance(given, list) else [given], start=1):
        try:
            definitions.append(Definition.model_validate(fields))
        except ValidationError as error:
            raise SetupError(f"{path}, definition {position}: {explain(error)}") from None
    if not definitions:
        raise SetupError(f"{path} holds no definition")
    return definitions


async def _list(catalog: Catalog, arguments: Namespace) -> int:
    documents = await catalog.documents()
    if arguments.json:  # `define` accepts this output.
        own = [d for d in documents if d.get("merged_into") is None]
        _print_json([{k: v for k, v in d.items() if k in Definition.model_fields} for d in own])
        return 0
    print(f"{'HID':<8} {'NAME':<20} {'TYPE':<17} {'MAXLENGTH':<10} KEYFIELDS")
    for d in documents:
        try:
            definition = entry_of(d).definition
        except SetupError as error:
            print(f"{d['_id']!s:<8} {error}")
            continue
        keys = ", ".join(definition.keyfields)
        if d.get("merged_into") is not None:
            keys += f" (now another name for {d['merged_into']})"
        print(f"{definition.hid:<8} {definition.name or '-':<20} {definition.type:<17}", end=" ")
        print(f"{definition.maxlength:<10} {keys}")
    return 0


async def _remove(catalog: Catalog, arguments: Namespace) -> int:
    print(f"removed list {await catalog.remove(arguments.hid)}; its data is left where it is")
    return 0


async def _import(settings: Settings, arguments: Namespace) -> int:
    options = Options(arguments.format, arguments.columns, arguments.id, arguments.text)
    async with Store(settings) as store:
        return 1 if await import_file(store, arguments.hid, arguments.file, options) else 0


async def _double_run(catalog: Catalog, arguments: Namespace) -> int:
    if arguments.step == "status":
        runs = await status.of(catalog, arguments.old)
        if arguments.json:
            _print_json(runs[0] if arguments.old else {"double_runs": runs})
        else:
            print("\n\n".join(map(status.as_text, runs)) or "no double run is under way")
        return 0
    run = await DoubleRun.of(catalog, arguments.old)
    differences = 0
    with database_errors():
        match arguments.step:
            case "start":
                await run.start(arguments.new)
            case "backfill":
                differences = await run.backfill(arguments.new)
            case "compare":
                differences = await run.compare(arguments.repair)
            case "switch":
                await run.switch(arguments.force)
            case "rollback":
                await run.rollback()
            case "finish":
                await run.finish()
    return 1 if differences else 0


def _print_json(value: object) -> None:
    print(msgspec.json.format(to_json(value)).decode())


_COMMANDS = {
    "check": _check,
    "define": _define,
    "list": _list,
    "remove": _remove,
    "double-run": _double_run,
}
