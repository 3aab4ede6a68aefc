import json

from tests.support.systems import on_each_system
from tests.support.wait import wait_until

REMOTE = "git@example.com:team/app.git"


@on_each_system
def test_work_and_memory_go_there_and_back_with_no_command_typed(
    machines, bucket, model, tmp_path, system
):
    a, b = (machines(name, bucket, {"SESSYNC_POLL_SECONDS": "0.2", **system}) for name in "ab")
    places = {a: a.project("src/app", REMOTE), b: b.project("work/clone", REMOTE)}
    (config := tmp_path / "config.yaml").write_text("checkouts: [~/work]\n")

    def has_answer(host, number):
        return any(f"answer-{number}" in path.read_text() for path in host.transcripts())

    def notes(host):
        return host.transcripts()[0].parent / "memory/MEMORY.md"

    with a.daemon() as on_a, b.daemon("--config", config) as on_b:
        for number, (host, other) in enumerate([(a, b), (b, a), (a, b)]):
            model.rules[f"turn-{number}"] = [{"text": f"answer-{number}"}]
            host.claude(f"turn-{number}", "--continue", cwd=places[host])
            heard = json.dumps(model.turns[-1]["messages"])
            assert all(f"answer-{earlier}" in heard for earlier in range(number))
            wait_until(lambda: has_answer(other, number), 60, what=lambda: on_a.log + on_b.log)  # noqa: B023

        notes(a).parent.mkdir(exist_ok=True)
        notes(a).write_text("one\ntwo\nthree\n")
        wait_until(lambda: notes(b).exists() and notes(b).read_text() == "one\ntwo\nthree\n")
        notes(a).write_text("from a\ntwo\nthree\n")
        notes(b).write_text("one\ntwo\nfrom b\n")
        wait_until(lambda: notes(a).read_text() == notes(b).read_text() == "from a\ntwo\nfrom b\n")
    assert len(a.transcripts()) == len(b.transcripts()) == 1
