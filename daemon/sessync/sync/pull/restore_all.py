"""Restore every stored session, or all of one project's."""

import functools
from pathlib import Path

from msgspec.structs import replace

from sessync import log
from sessync.claude.files import is_session_id
from sessync.errors import NoSuchSessionError
from sessync.remap.origin import describe
from sessync.remap.placement import OtherProjectError
from sessync.store import catalog
from sessync.store.names import token
from sessync.store.objects import SessionObjects, all_objects
from sessync.sync import find as finding
from sessync.sync.local.batch import SESSIONS_AT_ONCE, Outcome, each
from sessync.sync.local.facts import PULL_FAILURE
from sessync.sync.local.host import Host
from sessync.sync.local.last_spoken import put_first
from sessync.sync.local.spread import spread, workers_for
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.folder import memory_subject
from sessync.sync.pull.local_copies import index_sessions
from sessync.sync.pull.plan import Purpose
from sessync.sync.pull.restore import ExcludedProjectError, Request, Restored, bring_memory, restore


def restore_all(host: Host, request: Request) -> tuple[list[Restored], Outcome]:
    """Restore them in the order of their last activity, which ``claude --continue`` goes by.

    Many are shared among workers, so this is for a command, and not for a library.
    """
    request = replace(request, purpose=Purpose.BULK, index=index_sessions(host), is_batched=True)
    if request.cwd:
        cards = finding.list_sessions(host, finding.Query(request.cwd, request.locator.given_rules))
        stored = [finding.objects_of(host, card) for card in cards]
    else:
        # The objects themselves are listed, since a session may have lost its card.
        feed = host.store.pool.submit(lambda: list(catalog.scan(host.store, catalog.FEED, 1000)))
        stored = all_objects(host.store)
        present = {token(objects.id) for objects in stored}
        lost = {
            n.token: n.scope for n in feed.result() if not n.is_memory and n.token not in present
        }
        stored += [SessionObjects(host.store, name, scope) for name, scope in lost.items()]
    results: list[Restored] = []

    def bring(objects: SessionObjects) -> list[Restored]:
        try:
            if is_session_id(objects.id):
                return [restore(host, finding.existing(objects).copy(), request)]
        except OtherProjectError:
            log.warning("left out, since another project has its path here", id=objects.id)
        except (NoSuchSessionError, ExcludedProjectError):
            pass
        return []

    with spread(host, bring, stored, workers_for(len(stored)), SESSIONS_AT_ONCE) as run:
        outcome = each(
            host, stored, lambda o: results.extend(run(o)), lambda o: o.id, recorded=PULL_FAILURE
        )
    results.sort(key=lambda result: result.id)
    if not request.dry_run:
        for folder in {Path(result.transcript).parent.name for result in results}:
            put_first(host, folder)
        projects = {result.cwd: result for result in results}.values()

        def subject(result: Restored) -> str:
            return memory_subject(memory.folder_of(host, describe(host.settings, result.cwd)))

        job = functools.partial(bring_memory, host, request=request)
        outcome.failed |= each(host, projects, job, subject, recorded=PULL_FAILURE).failed
    return results, outcome
