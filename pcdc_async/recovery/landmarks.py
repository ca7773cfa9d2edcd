"""Noticing, without `compare`, that a table has gone back although the state has not.

A landmark is the key and the stamp of a row that was delivered. An application may delete such a
row too, so it counts only after an upheaval: another server, a restart, or a table created anew.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from datetime import datetime

from pcdc_async.mysql.queries import query
from pcdc_async.server.database import SAME_START
from pcdc_async.source.changes import Changes
from pcdc_async.source.keys import Key, dump_key, load_key
from pcdc_async.source.source import Source
from pcdc_async.source.stamps import BEGINNING, Span

_KEPT = 32


@dataclass(frozen=True, slots=True)
class Landmark:
    key: Key
    stamp: datetime
    version: int


@dataclass(frozen=True, slots=True)
class Setting:
    """Where the landmarks were seen."""

    order: str
    """Under another key or another type of stamp they say nothing."""
    server: str | None
    created_at: str | None
    started_at: float
    columns: str
    """A table that is created anew with other columns was migrated, and not restored."""

    def is_like(self, other: "Setting") -> bool:
        is_same = (self.server, self.created_at) == (other.server, other.created_at)
        return is_same and abs(self.started_at - other.started_at) <= SAME_START


@dataclass(frozen=True, slots=True)
class Loss:
    after_version: int
    """That of the last landmark before the lost ones, or 0 if we have none."""
    is_certain: bool
    """Whether no delete by the application can explain it."""
    stamp: datetime


def find_loss(
    landmarks: Sequence[Landmark], checked: int, now: Mapping[Key, object], next_id: int | None
) -> Loss | None:
    """The first `checked` landmarks were there at the last look. A restore takes the last of those,
    or a later one, whereas a job that removes old rows takes the first."""

    def is_older(landmark: Landmark) -> bool:
        stamp = now.get(landmark.key)
        return isinstance(stamp, datetime) and stamp < landmark.stamp

    def is_unborn(landmark: Landmark) -> bool:
        (id, *_), is_gone = landmark.key, landmark.key not in now
        return is_gone and isinstance(id, int) and next_id is not None and id >= next_id

    lost = [each for each in landmarks if is_older(each)]
    lost += (each for each in _recent(landmarks, checked) if each.key not in now)
    if not lost:
        return None
    first = min(lost, key=lambda each: each.version)
    kept = (each.version for each in landmarks if now.get(each.key) == each.stamp)
    after_version = max((version for version in kept if version < first.version), default=0)
    return Loss(after_version, any(is_older(e) or is_unborn(e) for e in lost), first.stamp)


def _recent(landmarks: Sequence[Landmark], checked: int) -> Sequence[Landmark]:
    """The last of those that were checked, and all later ones."""
    return landmarks[max(checked - 1, 0) :]


class Landmarks:
    def __init__(self, source: Source, counts_restarts: bool) -> None:
        """A restart of a server that has our state is no upheaval: the state would go back too."""
        self._source, self._counts_restarts = source, counts_restarts
        self._landmarks: list[Landmark] = []
        self.is_unsure = False
        """Set if the last landmark has not outlasted an upheaval, and yet shows no loss."""
        self._checked = 0
        self._setting: Setting | None = None
        self._doubted: Setting | None = None

    def add(self, changes: Changes, version: int) -> None:
        if changes.last_read and isinstance(stamp := changes.last_read[1], datetime):
            self._landmarks.append(Landmark(changes.last_read[0], stamp, version))
            if len(self._landmarks) > _KEPT:
                del self._landmarks[0]
                self._checked = max(self._checked - 1, 0)

    def forget(self) -> None:
        self._landmarks, self._checked = [], 0

    def dump(self) -> str:
        rows = [dump_key([e.version, e.stamp, *e.key]) for e in self._landmarks[: self._checked]]
        setting = self._setting
        return json.dumps({"setting": astuple(setting), "rows": rows}) if setting and rows else ""

    def load(self, text: str) -> None:
        stored = json.loads(text)
        rows = map(load_key, stored["rows"])
        self._landmarks = [Landmark(tuple(key), stamp, version) for version, stamp, *key in rows]
        self._setting, self._checked = Setting(*stored["setting"]), len(self._landmarks)

    async def check(self) -> Loss | None:
        """The rows are read first, so an upheaval between the reads is not taken for deletes."""
        await self._source.schema.current()
        if self._setting and self._setting.order != self._order():
            self.forget()
        landmarks, checked = list(self._landmarks), self._checked
        entries = [(each.stamp, *each.key) for each in landmarks]
        stamps: Mapping[Key, object] = await self._source.stamps.present(entries)
        setting, next_id = await self._read_setting()
        before = self._setting or setting
        if before.order != setting.order or before.is_like(setting):
            self._keep(landmarks, stamps, setting)
            return None
        stamps = await self._stamps(landmarks)
        setting = replace(setting, columns=str(self._source.schema.table.fingerprint))
        is_migrated = before.columns != setting.columns
        loss = find_loss(landmarks, checked, stamps, None if is_migrated else next_id)
        if not (is_migrated or setting == self._doubted):
            recent = _recent(landmarks, checked)
            self.is_unsure |= any(stamps.get(each.key) != each.stamp for each in recent)
            self._doubted = setting
        if loss and not await self._has_rows_before(loss):
            # The table was emptied, or a dump is still being loaded into it.
            if any(stamps.get(each.key) == each.stamp for each in landmarks):  # it is in use again
                self._keep(landmarks, stamps, setting)
            return None
        self._keep(landmarks, stamps, setting)
        return loss

    def _keep(
        self, landmarks: Sequence[Landmark], stamps: Mapping[Key, object], setting: Setting
    ) -> None:
        """Only those of them that still hold. Others may have been added meanwhile."""
        self._setting = setting
        stale = {e for e in landmarks if stamps.get(e.key) != e.stamp}
        self._landmarks = [each for each in self._landmarks if each not in stale]
        self._checked = sum(each in landmarks for each in self._landmarks)

    async def _stamps(self, landmarks: Sequence[Landmark]) -> Mapping[Key, object]:
        width = len(self._source.schema.table.key)
        keys = list({each.key for each in landmarks if len(each.key) == width})
        return await self._source.keys.stamps(keys) if keys else {}

    async def _has_rows_before(self, loss: Loss) -> bool:
        return bool(await self._source.stamps.stamp(Span(BEGINNING, loss.stamp)))

    async def _read_setting(self) -> tuple[Setting, int | None]:
        database, name = self._source.reader.database, self._source.schema.name
        sql = query("table_birth", database=name.database, name=name.name)
        created_at, next_id = next(iter(await database.rows("polls", sql)), (None, None))
        started_at = database.started_at if self._counts_restarts else 0
        columns = str(self._source.schema.table.fingerprint)
        return Setting(self._order(), database.server, created_at, started_at, columns), next_id

    def _order(self) -> str:
        table = self._source.schema.table
        return f"{table.order.signature} {table.stamp_type}"
