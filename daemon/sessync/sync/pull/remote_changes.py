"""Notice that a session which is open here has gone on at another host."""

from sessync.remap.origin import describe
from sessync.store.objects import SessionObjects
from sessync.store.tree import load_conversations
from sessync.sync.local.database import Topic
from sessync.sync.local.host import Host


def hosts_that_went_on(host: Host, local_id: str) -> list[str]:
    """The hosts that added conversation which this one lacks. Each addition is reported once."""
    tracked = next((copy for copy in host.db.named(local_id) if copy.header), None)
    if tracked is None:
        return []
    objects = SessionObjects(host.store, tracked.session, tracked.lineage.scope)
    tips = [
        fork.tip.header
        for fork in objects.retry_if_listing_changed(lambda: load_conversations(objects))
    ]
    here, subject = describe(host.settings, ""), f"went-on-{tracked.session}"
    known = {copy.summary.mark for copy in host.db.of_session(tracked.session)}
    known.update(host.db.fact(Topic.HOST, subject, list[bytes]) or ())
    news = [
        tip
        for tip in tips
        if tip.summary.mark not in known
        if (tip.origin.host, tip.origin.config_dir) != (here.host, here.config_dir)
    ]
    if news:
        host.db.note(Topic.HOST, subject, [tip.summary.mark for tip in tips])
    return sorted({tip.origin.host for tip in news})
