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
    # The new list of a double run is also a list of its own, so a storage may come twice.
    for live in list(store.lists.values()):
        leader, follower = live.storage, live.follower
        for storage in filter(None, (follower, leader)):
            hid = storage.definition.hid
            if storage.definition.pidfield and hid not in erasures:
                erasures[hid] = Erasure(storage, owner)
                await erasures[hid].run()
        if follower and (erased := erasures.get(leader.definition.hid)):
            # Some process may still have a write for the follower in its queue.
            await follower.write(erased.written)
    for document, reason in store.unusable:
        if document.get("pidfield") and document["_id"] == document.get("hid"):
            raise Unavailable(f"the owner may remain in list {document['_id']}: {reason}")
    return [erasures[hid] for hid in sorted(erasures)]
