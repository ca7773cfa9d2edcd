"""The output of `pcdc-history double-run status`."""

from collections.abc import Sequence

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import key_fields
from pcdc_plugins.history.storage.catalog import Catalog, entry_of, run_of
from pcdc_plugins.history.storage.models.documents import Document


async def of(catalog: Catalog, old: str | None) -> list[Document]:
    """Return the status of one list, or of every double run that is in progress."""
    running = [document for document in await catalog.documents() if run_of(document)]
    documents = [await catalog.document(old)] if old else running
    return [await _status(catalog, document) for document in documents]


async def _status(catalog: Catalog, document: Document) -> Document:
    entry = entry_of(document)
    definition, run = entry.definition, entry.double_run
    progress = await catalog.progress_of(definition.hid)
    matched, mismatched = progress.get("matched", 0), progress.get("mismatched", 0)
    backfill, last = progress.get("backfill"), progress.get("comparison")
    return {
        "old": definition.hid,
        "new": run and run.new,
        "state": run.state if run else "off",
        "matched": matched,
        "mismatched": mismatched,
        "match_rate": matched / (matched + mismatched) if matched + mismatched else None,
        "mismatches": sorted(
            {format_key(definition, key) for key in progress.get("mismatches", [])}
        ),
        "dropped": progress.get("dropped", 0),
        "backfill": backfill
        and {"copied": backfill["copied"], "done": backfill["stage"] == "done"},
        "comparison": last and _comparison(definition, last),
    }


def _comparison(definition: Definition, last: Document) -> Document:
    shown = {name: last[name] for name in ("lists", "differences", "repaired")}
    keys = [format_key(definition, key) for key in last["keys"]]
    return {"at": f"{last['at']:%Y-%m-%dT%H:%M:%SZ}", **shown, "keys": keys}


def format_key(definition: Definition, key: Sequence[str]) -> str:
    pairs = key_fields(definition, tuple(key)).items()
    return "&".join(f"{name}={value}" for name, value in pairs)


def as_text(status: Document) -> str:
    if status["state"] == "off":
        return f"list {status['old']}: off"
    rate, backfill, last = status["match_rate"], status["backfill"], status["comparison"]
    lines = {
        "match rate": "no read sampled yet"
        if rate is None
        else f"{rate:.2%} ({status['matched']} matched, {status['mismatched']} mismatched)",
        "mismatches": ", ".join(status["mismatches"]) or "none",
        "dropped": status["dropped"],
        "backfill": f"{backfill['copied']} items, {'done' if backfill['done'] else 'unfinished'}"
        if backfill
        else "not begun",
        "comparison": f"{last['differences']} differences in {last['lists']} lists, at {last['at']}"
        if last
        else "none yet",
    }
    head = f"list {status['old']} to {status['new']}: {status['state']}"
    return "\n".join([head, *(f"  {name:<11} {text}" for name, text in lines.items())])
