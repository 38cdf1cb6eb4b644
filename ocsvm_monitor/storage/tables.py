"""The tables of format 2, and the statements on them.

An owner is an asset, as GROUP/ASSET, or a whole group, as GROUP/. Its state consists of parts,
each a MessagePack record declared in `engine.persistence.schema` or
`fault_classification.records`, or in `ingest.formats.sparkplug_session`.
"""

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from ocsvm_monitor.engine.persistence import schema
from ocsvm_monitor.engine.persistence.codec import encode
from ocsvm_monitor.errors import InputError

SCHEMA_SQL = """
-- Operator decisions and alarm state.
CREATE TABLE operator_records (
    owner TEXT NOT NULL, part TEXT NOT NULL, data BLOB NOT NULL, UNIQUE (owner, part)
);
CREATE TABLE mqtt_session (
    id INTEGER PRIMARY KEY CHECK (id = 1), client_id TEXT NOT NULL, filters TEXT NOT NULL
);
CREATE TABLE damaged_records (
    owner TEXT NOT NULL, part TEXT NOT NULL, data BLOB NOT NULL, reason TEXT NOT NULL
);

-- Training data, references and calibration history.
CREATE TABLE training_records (
    owner TEXT NOT NULL, part TEXT NOT NULL, data BLOB NOT NULL, UNIQUE (owner, part)
);
CREATE TABLE baseline_blocks (
    owner TEXT NOT NULL, key TEXT NOT NULL, data BLOB NOT NULL, UNIQUE (owner, key)
);

-- Fitted parameters: a cache.
CREATE TABLE fitted_records (
    owner TEXT NOT NULL, part TEXT NOT NULL, data BLOB NOT NULL, UNIQUE (owner, part)
);

-- Reserved for the alarm log and the signal history. Times are epoch seconds.
CREATE TABLE alarm_log (
    id INTEGER PRIMARY KEY, owner TEXT NOT NULL, time REAL NOT NULL, event TEXT NOT NULL,
    kind TEXT, alarm_start REAL, user TEXT, details TEXT NOT NULL
);
CREATE INDEX alarm_log_by_owner ON alarm_log (owner, time);
CREATE TABLE signal_history (
    owner TEXT NOT NULL, resolution_seconds INTEGER NOT NULL, start REAL NOT NULL,
    data BLOB NOT NULL, UNIQUE (owner, resolution_seconds, start)
);
"""

TABLE_OF_PART = {
    "status": "operator_records",
    "undo": "operator_records",
    "episodes": "operator_records",
    "labels": "operator_records",
    "baseline": "training_records",
    "model": "fitted_records",
    "classifier": "fitted_records",
    "births": "fitted_records",
}
_RECORD_TABLES = tuple(dict.fromkeys(TABLE_OF_PART.values()))
_SELECT_OWNERS = " UNION ".join(f"SELECT owner FROM {table}" for table in _RECORD_TABLES)
_SELECT_PARTS = " UNION ALL ".join(
    f"SELECT part, data FROM {table} WHERE owner = :owner" for table in _RECORD_TABLES
)
_BLOCKS_KEY, _NO_BLOCKS = "blocks", msgspec.Raw(encode({}))
_decode_fields = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


class Session(msgspec.Struct, frozen=True):
    client_id: str
    """The generated client id, used unless `mqtt.client_id` is set."""
    filters: frozenset[str] = frozenset()


@dataclass
class Transaction:
    """Deletions are applied first, so an owner may be deleted and written again."""

    parts: Mapping[str, Mapping[str, bytes]] = field(default_factory=dict)
    """By owner and part."""
    deletions: Collection[str] = ()
    session: Session | None = None


def create_tables(connection: sqlite3.Connection) -> None:
    connection.executescript(f"{SCHEMA_SQL} PRAGMA user_version = {schema.FORMAT_VERSION};")


def apply_transaction(connection: sqlite3.Connection, transaction: Transaction) -> None:
    """The caller begins and commits it."""
    for table in (*_RECORD_TABLES, "baseline_blocks"):
        owners = [(owner,) for owner in transaction.deletions]
        connection.executemany(f"DELETE FROM {table} WHERE owner = ?", owners)
    for owner, parts in transaction.parts.items():
        for part, data in parts.items():
            if part == "baseline":
                data = _write_blocks(connection, owner, data)
            _upsert_rows(connection, TABLE_OF_PART[part], [(owner, part, data)])
    if (session := transaction.session) and session != read_session(connection):
        connection.execute(
            "REPLACE INTO mqtt_session VALUES (1, ?, ?)",
            (session.client_id, json.dumps(sorted(session.filters))),
        )


def move_to_damaged(connection: sqlite3.Connection, owner: str, part: str, reason: str) -> None:
    if (data := read_parts(connection, owner).get(part)) is not None:
        row = owner, part, data, reason
        connection.execute("INSERT INTO damaged_records VALUES (?, ?, ?, ?)", row)
        statement = f"DELETE FROM {TABLE_OF_PART[part]} WHERE owner = ? AND part = ?"
        connection.execute(statement, (owner, part))


def read_session(connection: sqlite3.Connection) -> Session | None:
    """Returns None for a missing or unreadable session. The daemon then generates a client id."""
    for client_id, filters in connection.execute("SELECT client_id, filters FROM mqtt_session"):
        with suppress(msgspec.DecodeError):
            return Session(client_id, msgspec.json.decode(filters, type=frozenset[str]))
    return None


def list_owners(connection: sqlite3.Connection) -> list[str]:
    return [owner for (owner,) in connection.execute(f"{_SELECT_OWNERS} ORDER BY owner")]


def read_parts(connection: sqlite3.Connection, owner: str) -> dict[str, bytes]:
    parts: dict[str, bytes] = dict(connection.execute(_SELECT_PARTS, {"owner": owner}))
    if "baseline" in parts:
        rows = connection.execute("SELECT key, data FROM baseline_blocks WHERE owner = ?", (owner,))
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # the engine will reject it
            parts["baseline"] = encode(
                _decode_fields(parts["baseline"]) | {_BLOCKS_KEY: dict(rows)}
            )
    return parts


def read_group(
    connection: sqlite3.Connection, group: str
) -> Iterator[tuple[str, dict[str, bytes]]]:
    for owner in list_owners(connection):
        if owner.startswith(f"{group}/"):
            yield owner, read_parts(connection, owner)


def _write_blocks(connection: sqlite3.Connection, owner: str, data: bytes) -> bytes:
    """Moves a BaselinePart's blocks to their own rows, and returns the rest of it."""
    try:
        fields = _decode_fields(data)
        blocks = msgspec.msgpack.decode(fields[_BLOCKS_KEY], type=dict[str, bytes])
    except (msgspec.DecodeError, KeyError) as error:
        raise InputError(f"the baseline of {owner} is not a BaselinePart: {error}") from error
    stored = connection.execute("SELECT key FROM baseline_blocks WHERE owner = ?", (owner,))
    expired = [(owner, key) for (key,) in stored if key not in blocks]
    connection.executemany("DELETE FROM baseline_blocks WHERE owner = ? AND key = ?", expired)
    _upsert_rows(connection, "baseline_blocks", [(owner, *block) for block in blocks.items()])
    return encode(fields | {_BLOCKS_KEY: _NO_BLOCKS})


def _upsert_rows(
    connection: sqlite3.Connection, table: str, rows: list[tuple[str, str, bytes]]
) -> None:
    """Skips unchanged rows, to reduce flash wear."""
    connection.executemany(
        f"INSERT INTO {table} VALUES (?, ?, ?) "
        "ON CONFLICT DO UPDATE SET data = excluded.data WHERE data != excluded.data",
        rows,
    )
