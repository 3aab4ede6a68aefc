from tests.support.desk import Session, settings_of
from tests.support.slow_link import SlowLink
from tests.support.wait import wait_until


def test_an_append_is_stored_soon_after_the_open_connections_go_silent(machines, bucket):
    a = machines(store=bucket)
    with SlowLink(bucket.server.port) as link, a.daemon("--endpoint", link.url):
        session = Session(settings_of(a), a.project()).say("at the desk")
        session.wait_until_stored()
        link.go_silent()
        before = set(bucket.names("sessions/"))
        session.say("on the train")
        wait_until(lambda: set(bucket.names("sessions/")) - before, 15, what="a new commit")
        session.wait_until_stored()
