"""Erases an owner from every list."""

from pcdc_plugins.history.errors import Unavailable
from pcdc_plugins.history.live.store import Store
from pcdc_plugins.history.storage.erasure import Erasure


async def erase(store: Store, owner: str) -> list[Erasure]:
    """Return what was removed from each storage. It is safe to run this again after a failure."""
    await store.refresh()  # A list may have been defined since the last poll.
    if store.outage:
        raise Unavailable(store.outage)
    erasures: dict[int, Erasure] = {}
    # The new list of a double run is also a list of its own, so double runs must come first.
    for live in sorted(store.lists.values(), key=lambda live: live.follower is None):
        for storage, follower in (live.follower, None), (live.storage, live.follower):
            if storage and storage.definition.pidfield and storage.definition.hid not in erasures:
                erasure = erasures[storage.definition.hid] = Erasure(storage, owner, follower)
                await erasure.run()
    for document, reason in store.unusable:
        if document.get("pidfield") and document["_id"] == document.get("hid"):
            raise Unavailable(f"the owner may remain in list {document['_id']}: {reason}")
    return [erasures[hid] for hid in sorted(erasures)]
