"""Closing the runs whose process or job has died."""

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from tsr.tracking.client import DeniedError
from tsr.tracking.jobs import known_jobs
from tsr.tracking.owner import describe_owner, is_alive, ticket_of
from tsr.tracking.record import FAILED, FINISHED, KILLED, Tag

if TYPE_CHECKING:
    from tsr.tracking.store import Store

OPEN = " AND ".join(f"attributes.status != '{status}'" for status in (FINISHED, FAILED, KILLED))


def mark_dead_runs(store: Store) -> None:
    """Trials come before their sweep, which lived at least as long as they did."""
    jobs = cache(known_jobs)
    records = store.search(OPEN) if store.writable else []
    alive = {record.id: is_alive(record.tags.get(Tag.OWNER, ""), jobs) for record in records}
    ends: dict[str | None, float] = {}
    for record in sorted(records, key=lambda record: record.is_sweep):
        owner, sweep = record.tags.get(Tag.OWNER, ""), record.tags.get(Tag.PARENT)
        if alive[record.id] is not False or (ticket_of(owner) and alive.get(sweep or "")):
            continue  # a live sweep closes its jobs' runs itself, and knows more about the cause
        with store.lock(), suppress(DeniedError):  # a login may have the right to read only
            run = store.run(record.id)  # it may have ended, or been resumed, since the search
            if run.record.tags[Tag.OWNER] == owner:
                died = max(run.last_alive(), ends.get(run.id, 0))
                ends[sweep] = max(died, ends.get(sweep, 0))
                run.end(KILLED, f"{describe_owner(owner)} died", died)
