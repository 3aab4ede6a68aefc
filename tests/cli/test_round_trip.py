"""The installed command and the real CLI, as a person who changes machines uses them."""

import json

from tests.support.systems import on_each_system


def heard(model):
    return json.dumps(model.turns[-1]["messages"])


@on_each_system
def test_there_and_back_twice_leaves_one_session_with_every_turn(machines, bucket, model, system):
    a, b = (machines(name, bucket, system) for name in "ab")
    places = {a: a.project("src/app"), b: b.project("Work/Caf\u00e9")}
    session = a.claude("turn-0", cwd=places[a])["session_id"]
    a.sessync("sync")

    for turn, host in enumerate([b, a, b], 1):
        restored = host.sessync("restore", session[:8], "--cwd", places[host])
        assert restored.stdout == f"{session}\n"
        host.claude(f"turn-{turn}", "--resume", session, cwd=places[host])
        host.sessync("sync")

    assert all(f"turn-{turn}" in heard(model) for turn in range(4))
    assert [card["id"] for card in json.loads(a.sessync("list", "--json").stdout)] == [session]
    assert len(a.transcripts()) == len(b.transcripts()) == 1


@on_each_system
def test_after_a_true_fork_both_sides_resume_on_both_hosts(machines, bucket, model, system):
    a, b = (machines(name, bucket, system) for name in "ab")
    places = {a: a.project(), b: b.project()}
    session = a.claude("shared-start", cwd=places[a])["session_id"]
    a.sessync("sync")
    b.sessync("restore", session)
    for host in (a, b):
        host.claude(f"only-on-{host.name}", "--resume", session, cwd=places[host])
        host.sessync("sync")

    for host, other in ((a, b), (b, a)):
        (result,) = json.loads(host.sessync("restore", session, "--json").stdout)
        (sibling,) = result["siblings"]
        for local_id, own, foreign in ((session, host, other), (sibling, other, host)):
            host.claude("go on", "--resume", local_id, "--no-session-persistence", cwd=places[host])
            assert "shared-start" in heard(model)
            assert f"only-on-{own.name}" in heard(model)
            assert f"only-on-{foreign.name}" not in heard(model)
        assert f"fork from {other.name}" in host.transcript(sibling).read_text()
