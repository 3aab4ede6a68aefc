"""Notice that a session which is open here has gone on at another host."""

from sessync.remap.origin import describe
from sessync.store.tree import settled_conversations
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host

_REPORTED = Fact("host", list[bytes], "went-on-")


def hosts_that_went_on(host: Host, local_id: str) -> list[str]:
    """The hosts that added conversation which this one lacks. Each addition is reported once."""
    state = next((copy for copy in host.db.named(local_id) if copy.header), None)
    if state is None:
        return []
    tips = [branch.tip.header for branch in settled_conversations(host.objects_of(state))]
    here, reported = describe(host.settings, ""), _REPORTED.of(state.session)
    known = {copy.summary.mark for copy in host.db.of_session(state.session)}
    known.update(host.db.get_fact(reported) or ())
    news = [
        tip
        for tip in tips
        if tip.summary.mark not in known
        if (tip.origin.host, tip.origin.config_dir) != (here.host, here.config_dir)
    ]
    if news:
        host.db.set_fact(reported, [tip.summary.mark for tip in tips])
    return sorted({tip.origin.host for tip in news})
