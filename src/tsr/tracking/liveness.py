"""Closing the runs whose process or job has died."""

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from tsr.tracking.client import DeniedError
from tsr.tracking.jobs import known_jobs
from tsr.tracking.owner import describe_owner, is_alive
from tsr.tracking.record import FAILED, FINISHED, KILLED, Tag

if TYPE_CHECKING:
    from tsr.tracking.store import Store

OPEN = " AND ".join(f"attributes.status != '{status}'" for status in (FINISHED, FAILED, KILLED))


def mark_dead_runs(store: "Store") -> None:
    jobs = cache(known_jobs)
    for record in store.search(OPEN) if store.writable else []:
        owner = record.tags.get(Tag.OWNER, "")
        if is_alive(owner, jobs) is False:
            with store.lock(), suppress(DeniedError):  # a login may have the right to read only
                run = store.run(record.id)  # it may have ended, or been resumed, since the search
                if run.record.tags[Tag.OWNER] == owner:
                    run.end(KILLED, f"{describe_owner(owner)} died")
