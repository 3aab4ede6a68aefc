"""A host on the release and one on this checkout share an encrypted store."""

import json

import pytest

from sessync.backends.keys import Key
from tests.support.agent import agent
from tests.support.scenes import files_under, listed, say, start_session
from tests.support.wait import wait_until
from tests.support.workload import Conversation

USE_THE_ADAPTER = """
    import anyio, json, sys
    from sessync.sdk import SessyncStore

    async def main():
        key = {"project_key": "tenant", "session_id": "5d000000-0000-4000-8000-000000000001"}
        async with SessyncStore() as store:
            found = []
            for each in (key, {**key, "subpath": "subagents/agent-a1"}):
                found.append([entry["uuid"] for entry in await store.load(each) or []])
                message = {"role": "user", "content": sys.argv[1]}
                entry = {"type": "user", "uuid": sys.argv[1], "message": message}
                await store.append(each, [entry])
            found.append(len(await store.list_sessions("tenant")))
            print(json.dumps(found))

    anyio.run(main)
"""


@pytest.fixture
def env():
    return {"SESSYNC_KEY": Key.generate().text, "SESSYNC_POLL_SECONDS": "0.1"}


@pytest.fixture
def hosts(machines, released, quick, env):
    """The two, each with the project at the same place under its home."""
    made = quick(released("old", env=env)), quick(machines("new", env=env))
    for host in made:
        host.project()
    return made


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def side_files(host, talk):
    folder = host.transcript(talk.id).with_suffix("")
    return [
        folder / "tool-results/out.txt",
        folder / "subagents/agent-a1.jsonl",
        host.claude_dir / "file-history" / talk.id / "abc@v1",
        host.claude_dir / "tasks" / talk.id / "1.json",
    ]


def memory(host):
    return host.transcripts()[0].with_name("memory")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def work(host, seed):
    """Start a session that has every kind of side file, and add to the project's memory."""
    talk = start_session(host, f"secret of {host.name}", seed)
    for path in side_files(host, talk):
        write(path, json.dumps({"by": host.name}) + "\n")
    write(memory(host) / f"{host.name}.md", f"noted by {host.name}\n")
    return talk


def go_on(host, talk, prompt):
    talk.cwd = str(host.project())
    say(host, talk, prompt)


def contents(host, talk):
    """A session's files, with the host's own place taken out."""
    paths = [host.transcript(talk.id), *side_files(host, talk)]
    return [path.read_text().replace(str(host.home), "~") for path in paths]


def assert_both_find_it_sound(hosts, store):
    """The release's repair deletes commits that it can't read."""
    before = files_under(store)
    assert not any(b"secret" in data or b"noted" in data for data in before.values())
    for host in hosts:
        report = json.loads(host.sessync("check", "--repair", "--json").stdout)
        assert (host.name, report["damage"], report["repaired"]) == (host.name, [], [])
        assert before.items() <= files_under(store).items()


def test_each_reads_and_continues_what_the_other_wrote(hosts, store):
    old, new = hosts
    talks = {old: work(old, 1), new: work(new, 2)}
    others = {old: talks[new], new: talks[old]}

    def exchange():
        for step in (["sync"], ["restore", "--all"]):
            for host in hosts:
                host.sessync(*step)
        for talk in talks.values():
            assert contents(old, talk) == contents(new, talk)

    exchange()
    for host, talk in others.items():
        go_on(host, talk, f"continued by {host.name}")
        path = host.transcript(talk.id)
        path.write_text(path.read_text().replace("secret of", "edit of"))
        write(side_files(host, talk)[0], f"changed by {host.name}")
    exchange()
    for host, talk in talks.items():
        assert [text in contents(host, talk)[0] for text in ("continued", "secret")] == [
            True,
            False,
        ]
        assert sorted(path.name for path in memory(host).iterdir()) == ["new.md", "old.md"]
        host.sessync("rename", others[host].id, f"title by {host.name}")
        host.sessync("tag", others[host].id, host.name)
        host.sessync("compact", talk.id)

    cards = listed(old)
    assert all(card.items() <= same.items() for card, same in zip(cards, listed(new), strict=True))
    labels = {(card["id"], card["title"], card["tag"]) for card in cards}
    assert labels == {
        (talk.id, f"title by {host.name}", host.name) for host, talk in others.items()
    }
    assert_both_find_it_sound(hosts, store)

    for host, talk in others.items():
        host.sessync("delete", talk.id, "--yes")
    for host, talk in talks.items():  # Its copy stays deleted, until it goes on.
        host.sessync("sync")
        assert host.sessync("restore", talk.id, check=False).returncode == 3
    for host, talk in talks.items():
        go_on(host, talk, "after the deletion")
        host.sessync("sync", talk.id)
    for host, talk in others.items():
        assert "after the deletion" in host.sessync("show", talk.id).stdout
    assert_both_find_it_sound(hosts, store)


def test_both_sides_of_a_fork_reach_both(hosts, store):
    old, new = hosts
    talk = start_session(new)
    new.sessync("sync")
    old.sessync("restore", talk.id)
    for seed, host in enumerate(hosts, 1):
        side = Conversation(str(host.project()), seed)
        side.id = talk.id
        say(host, side, f"side of {host.name}")
        host.sessync("sync")
    for host in hosts:
        host.sessync("restore", talk.id)
        texts = [path.read_text() for path in host.transcripts()]
        assert sorted(("side of old" in text, "side of new" in text) for text in texts) == [
            (False, True),
            (True, False),
        ]
        assert f"side of {host.name}" in host.transcript(talk.id).read_text()
    assert_both_find_it_sound(hosts, store)


def test_a_ref_and_its_memory_pass_back_and_forth(hosts, store):
    old, new = hosts
    script = """
notes = path.with_name("memory") / "notes.md"
notes.parent.mkdir(exist_ok=True)
say("a turn")
with notes.open("a") as file:
    file.write("noted\\n")
print(talk.id, path.read_text().count("a turn"), notes.read_text().count("noted"))
"""
    printed = [
        host.sessync("run", "--ref=pr-1", *agent(script), cwd=host.project()).stdout.split()
        for host in (old, new, old)
    ]
    assert printed == [[printed[0][0], count, count] for count in "123"]
    assert_both_find_it_sound(hosts, store)


def test_their_sdk_adapters_share_a_session(hosts, store):
    old, new = hosts
    turns = [(old, "one"), (new, "two"), (old, "three")]
    found = [json.loads(host.sdk(USE_THE_ADAPTER, turn)) for host, turn in turns]
    assert found == [[earlier, earlier, 1] for earlier in ([], ["one"], ["one", "two"])]
    assert_both_find_it_sound(hosts, store)


def test_their_daemons_follow_each_other(hosts, store):
    old, new = hosts

    def arrives(host, pattern, text):
        def is_there():
            return any(text in path.read_text() for path in host.claude_dir.glob(pattern))

        wait_until(is_there, 90, what=lambda: f"{text} on {host.name}:\n{one.log}\n{two.log}")

    for host in hosts:  # The conversation's dates are fixed.
        write(host.home / ".config/sessync/config.yaml", "follow_days: 36500")
    with old.daemon() as one, new.daemon() as two:
        talk = start_session(new)
        arrives(old, "projects/*/*.jsonl", "hello")
        for host, other in (hosts, reversed(hosts)):
            go_on(host, talk, f"turn of {host.name}")
            write(memory(host) / f"{host.name}.md", f"noted by {host.name}")
            arrives(other, "projects/*/*.jsonl", f"turn of {host.name}")
            arrives(other, "projects/*/memory/*.md", f"noted by {host.name}")
    assert [len(host.transcripts()) for host in hosts] == [1, 1]
    assert_both_find_it_sound(hosts, store)


def test_an_upgrade_takes_over_the_state_and_uploads_nothing_again(released, quick, env, store):
    host, other = quick(released(env=env)), quick(released(env=env))
    own, pulled, swept = work(host, 1), work(other, 2), start_session(host, seed=3)
    other.sessync("sync")
    host.sessync("sync")
    host.sessync("restore", pulled.id)
    host.sessync("sync")
    host.transcript(swept.id).unlink()
    stored, known = files_under(store), json.loads(host.sessync("status", "--json").stdout)

    host.install()
    # `status` doesn't ask the store, so only state that was taken over can give the same answer.
    status = json.loads(host.sessync("status", "--json").stdout)
    for field in ("sessions", "unsent", "unsent_memory", "last_success", "failing"):
        assert status[field] == known[field]
    assert json.loads(host.sessync("sync", "--json").stdout) == []
    assert files_under(store) == stored

    for talk in (own, pulled):
        size = host.transcript(talk.id).stat().st_size
        go_on(host, talk, "after the upgrade")
        added = host.transcript(talk.id).stat().st_size - size
        (sent,) = json.loads(host.sessync("sync", "--json").stdout)
        assert (sent["id"], sent["bytes"]) == (talk.id, added)
    other.sessync("restore", "--all")
    assert all(contents(host, talk) == contents(other, talk) for talk in (own, pulled))
    assert len(other.transcripts()) == 3
