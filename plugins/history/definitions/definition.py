"""The definition of a list. A team needs to write nothing else to get a new kind of list."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from pcdc_plugins.history.definitions.values import BAD_NAME

CLIENT_HIDS = range(10_000, 20_000)
OWN_KEYS = "pcdc-history:"
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")

HIDDEN = "hidden"
"""In a list with `client_fields`, this further client field hides an item."""

# We store these fields beside an item's own fields.
RESERVED = frozenset({"_id", "_ts", "_v", "_o", "_source"})
# A lookup field cannot have the name of a query option, or of a field that an array model's
# document stores beside the key fields.
_NOT_FOR_LOOKUPS = {"limit", "after", "order", "field"}
_NOT_FOR_LOOKUPS |= {"arrayData", "_rev", "_gone", "_floor", "_written"}
_MAX_DAILY_COLLECTIONS = 400


def _field_name(name: str) -> str:
    if BAD_NAME.search(name):
        raise ValueError("a field name may not contain '$' or '.': reach inside with transform")
    if name in RESERVED:
        raise ValueError(f"the field name {name} is reserved: rename it with transform")
    return name


OptionalName = Annotated[str, AfterValidator(_field_name)]
Name = Annotated[str, Field(min_length=1), AfterValidator(_field_name)]
Days = Annotated[float, Field(ge=0, le=20_000)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Condition(_Strict):
    key: Name
    values: list[str | bool | Annotated[int, Field(ge=-(2**63), lt=2**64)] | float | None] = Field(
        min_length=1
    )


class Entity(_Strict):
    keepday: Days | None = None
    daily: bool = False


class Definition(_Strict):
    hid: int = Field(ge=0, lt=2**63)
    name: str = ""
    type: Literal["mongosinglemodel", "mongoarraymodel", "redismodel", "mysqlmodel"]
    keyfields: list[Name] = Field(min_length=1, max_length=16)
    valuefields: list[Name]
    maxlength: int = Field(0, ge=0, le=10**9)
    keepday: Days = 0
    whitelist: list[Condition] = []
    sortfield: OptionalName = ""
    indexes: list[Annotated[list[Name], Field(min_length=1, max_length=16)]] = Field(
        [], max_length=16
    )
    transform: dict[Name, str] = {}
    idfield: OptionalName = ""
    entity: Entity | None = None
    pidfield: OptionalName = ""
    client_writable: bool | None = None
    client_fields: list[Name] = Field([], max_length=64)
    readable_by: Literal["owner", "clients"] = "owner"
    each: str = ""
    timefield: OptionalName = ""
    mongoCluster: str = ""
    mongoDatabase: str = Field("", pattern=r'^[^/\\. "$\x00]{0,63}$')
    mongoCollection: str = Field("", pattern=r"^([^$.\x00]+(\.[^$.\x00]+)*)?$", max_length=120)
    cluster: str = ""
    keypattern: str = ""
    newest: Literal["first", "last"] = "first"
    tablename: str = Field("", max_length=64)
    rollingcycle: str = ""

    @field_validator("entity", mode="before")
    @classmethod
    def _entity_as_flag(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @field_validator("transform")
    @classmethod
    def _compiles(cls, transform: dict[str, str]) -> dict[str, str]:
        for name, expression in transform.items():
            _check_expression(name, expression)
        return transform

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.each:
            _check_expression("each", self.each)
            self.entity = self.entity or Entity()  # An edit needs the record with all its elements.
        if problem := next(self._problems(), None):
            raise ValueError(problem)
        return self

    def _problems(self) -> Iterator[str]:
        if self.name and not re.fullmatch(r"[^\W\d][\w.-]{0,99}", self.name):
            yield "name must start with a letter, and hold up to 100 letters, digits, '_', '.', '-'"
        for fields in self.keyfields, *self.indexes:
            if len(set(fields)) < len(fields):
                yield "keyfields or indexes name a field twice"
            for name in _NOT_FOR_LOOKUPS.intersection(fields):
                yield f"a list cannot be looked up by {name}: rename the field with transform"
        if self.pidfield and self.pidfield not in self.keyfields:
            yield "pidfield must be one of keyfields"
        yield from self._client_problems()
        if self.rollingcycle:
            yield "rollingcycle must be empty: use keepday, or an entity with daily"
        if self.entity and self.entity.daily and not 0 < self.entity_days <= _MAX_DAILY_COLLECTIONS:
            yield f"a daily entity needs a keepday above 0 and at most {_MAX_DAILY_COLLECTIONS}"
        if self.on_mongo and self.cluster:
            yield f"a {self.type} names its cluster in mongoCluster, not in cluster"
        if not self.on_mongo and not self.cluster:
            yield f"a {self.type} needs cluster, a name from [clusters]"
        if not self.on_mongo and self.indexes:
            yield f"a {self.type} has no further indexes"
        if self.newest == "last" and self.type != "redismodel":
            yield "only a redismodel has newest, which says at which end of a Redis list items come"
        if self.keypattern:
            if self.type != "redismodel":
                yield "only a redismodel has a keypattern"
            if sorted(PLACEHOLDER.findall(self.keypattern)) != sorted(self.keyfields):
                yield "keypattern must name each of keyfields once, as in wins:{pid}"
            if "}{" in self.keypattern:
                yield "keypattern needs some text between two fields"

    def _client_problems(self) -> Iterator[str]:
        if self.each and self.client_writable:
            yield (
                "a list with each cannot be client_writable, because one record changes the lists "
                "of several owners: use client_fields"
            )
        if not self.client_fields:
            return
        if not self.pidfield:
            yield "client_fields needs a pidfield, which names the client that may change them"
        for name in {*self.structural, *self.indexed, *self.transform} & {*self.client_fields}:
            yield (
                f"{name} cannot be one of client_fields, because the definition also computes it, "
                "or looks up, sorts, filters or expires items by it"
            )
        if HIDDEN in self.kept and HIDDEN not in self.client_fields:
            yield f"with client_fields, the name {HIDDEN} is reserved: rename it with transform"

    @property
    def format(self) -> int:
        """The lowest format version that can hold this list. An older release skips a newer one."""
        newer = self.each or self.timefield or self.client_fields or self.newest == "last"
        return 2 if newer else 1

    @property
    def on_mongo(self) -> bool:
        return self.type.startswith("mongo")

    @property
    def clients_may_write(self) -> bool:
        if self.each or not self.pidfield:
            return False
        return self.hid in CLIENT_HIDS if self.client_writable is None else self.client_writable

    @property
    def entity_days(self) -> float:
        own = self.entity.keepday if self.entity else None
        return self.keepday if own is None else own

    @property
    def collection(self) -> str:
        return self.mongoCollection or f"history_{self.hid}"

    @property
    def table(self) -> str:
        return self.tablename or f"history_{self.hid}"

    @property
    def pattern(self) -> str:
        fields = "".join(f":{{{name}}}" for name in self.keyfields)
        return self.keypattern or f"{OWN_KEYS}{self.hid}{fields}"

    @cached_property
    def structural(self) -> list[str]:
        """The fields that decide whether an item is listed, where, and for how long."""
        names = [*self.keyfields, self.idfield, self.sortfield, self.timefield]
        return list(filter(None, names + [condition.key for condition in self.whitelist]))

    @cached_property
    def kept(self) -> list[str]:
        """The fields that an item stores: those that a list shows, and those that an edit needs."""
        names = *self.keyfields, *self.valuefields, *self.structural, *self.indexed
        return list(dict.fromkeys(names + tuple(self.client_fields)))

    @cached_property
    def shown(self) -> list[str]:
        """The fields that a list shows."""
        own = [name for name in self.client_fields if name != HIDDEN]
        return list(dict.fromkeys(self.valuefields + own))

    @cached_property
    def indexed(self) -> list[str]:
        return [name for index in self.indexes for name in index]

    @cached_property
    def expressions(self) -> dict[str, Any]:
        return {name: jmespath.compile(text) for name, text in self.transform.items()}

    @cached_property
    def each_expression(self) -> Any:
        return jmespath.compile(self.each)

    @cached_property
    def each_inputs(self) -> list[str]:
        """The names of all fields that `each` reads, from left to right."""
        return list(_names(self.each_expression.parsed, "field")) if self.each else []

    @cached_property
    def inputs(self) -> set[str]:
        """The names of all fields that a transform reads."""
        return {source for name in self.transform for source in self.inputs_of(name)}

    def inputs_of(self, name: str) -> set[str]:
        """The fields from which `name` is computed. Without a transform, that is `name` itself."""
        expression = self.expressions.get(name)
        return set(_names(expression.parsed, "field")) if expression else {name}

    def source_column(self, name: str) -> str:
        """The record's field that `name` refers to or renames. It is empty for a computed field."""
        if name not in self.transform:
            return name
        parsed = self.expressions[name].parsed
        return str(parsed["value"]) if parsed["type"] == "field" else ""

    def differing_fields(self, other: Self, *fields: str) -> list[str]:
        return [name for name in fields if getattr(self, name) != getattr(other, name)]


def _check_expression(name: str, expression: str) -> None:
    try:
        called = set(_names(jmespath.compile(expression).parsed, "function_expression"))
    except (JMESPathError, RecursionError) as error:
        raise ValueError(f"{name} is not valid JMESPath: {error}") from None
    if unknown := called - Functions.FUNCTION_TABLE.keys():
        raise ValueError(f"{name} calls {min(unknown)}(), which JMESPath does not have")


def _names(node: Any, kind: str) -> Iterator[str]:
    """The values of all nodes of one kind in a parsed JMESPath expression."""
    if isinstance(node, dict):
        if node["type"] == kind:
            yield node["value"]
        for child in node["children"]:
            yield from _names(child, kind)
