"""The data of device jobs that is too large for a payload, in the pieces in which it came."""

from qyard.model import bounds
from qyard.store.database import Batch, Database

Upload = tuple[int, bytes]
"""The uid of its owner, and the name that they gave it."""


def put(upload: Upload, offset: int, data: bytes, now: float) -> Batch:
    return "INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?)", [(*upload, offset, len(data), now, data)]


def remove(upload: Upload, offset: int) -> Batch:
    return "DELETE FROM pieces WHERE owner = ? AND upload = ? AND start = ?", [(*upload, offset)]


def sizes(database: Database, owner: int) -> dict[bytes, int]:
    with database.snapshot() as db:
        query = "SELECT upload, max(start + size) FROM pieces WHERE owner = ? GROUP BY upload"
        return dict(iter(db.execute(query, (owner,))))


def offsets(database: Database, upload: Upload) -> list[int]:
    with database.snapshot() as db:
        query = "SELECT start FROM pieces WHERE owner = ? AND upload = ? ORDER BY start"
        return [start for (start,) in db.execute(query, upload)]


def untouched_since(database: Database, moment: float) -> set[Upload]:
    with database.snapshot() as db:
        query = "SELECT owner, upload FROM pieces GROUP BY owner, upload HAVING max(at) < ?"
        return set(db.execute(query, (moment,)))


def read(database: Database, upload: Upload, offset: int) -> bytes | None:
    """The rest of the piece that holds `offset`; None if the upload is gone."""
    with database.snapshot() as db:
        query = """
            SELECT start, data FROM pieces WHERE owner = ? AND upload = ? AND start <= ?
            ORDER BY start DESC LIMIT 1
        """
        row = db.execute(query, (*upload, offset)).fetchone()
        return bytes(row[1][offset - row[0] :][: bounds.PIECE_BYTES]) if row else None
