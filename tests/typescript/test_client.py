"""The packed client against a real daemon, and with the real TypeScript SDK and CLI."""

import re
import shutil
import subprocess

from tests.support.scenes import heard, listed
from tests.typescript.conftest import CLIENT

PRELUDE = """
import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { SessyncStore } from "sessync";
const args = process.argv.slice(2);
"""
WITH_THE_SDK = f"""{PRELUDE}
import * as sdk from "@anthropic-ai/claude-agent-sdk";
async function ask(sessionStore, prompt, more = {{}}) {{
  const options = {{ sessionStore, pathToClaudeCodeExecutable: process.env.CLI, ...more }};
  let id;
  for await (const message of sdk.query({{ prompt, options }})) {{
    assert.notEqual(message.subtype, "mirror_error", JSON.stringify(message));
    id = message.session_id;
  }}
  assert.ok(await sessionStore.flush());
  return id;
}}
"""
LARGE = 5_000_000


def run(app, host, script, *args, **options):
    env = {"CLI": host.bin / "claude"}
    return host.run(*app.command(script), *args, env=env, **options).stdout.strip()


def test_it_passes_the_sdks_conformance_checks_and_has_its_type(app, machines):
    a = machines()
    shutil.copy(CLIENT / "test/conformance.ts", app.folder)
    flags = ("--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node")
    compiler = CLIENT / "node_modules/typescript/bin/tsc"
    a.run(app.node, compiler, *flags, "conformance.ts", cwd=app.folder)
    with a.daemon("--no-follow"):
        report = a.run(app.node, "--test-reporter=tap", app.folder / "conformance.js").stdout
    assert int(re.search(r"# pass (\d+)", report)[1]) >= 14
    assert "# fail 0" in report


def test_a_session_with_a_large_entry_goes_from_the_sdk_to_a_terminal_and_back(
    app, machines, model
):
    a, b, c = (machines(name) for name in "abc")
    at = {host: host.project(f"app-{host.name}", "git@example.com:t/app.git") for host in (a, b, c)}
    # The daemon gets a config dir of its own, so that only the client can store the session.
    with a.daemon("--no-follow", "--claude-dir", a.root / "unused"):
        script = f"""{WITH_THE_SDK}
            const store = new SessyncStore();
            const sessionId = await ask(store, "in-typescript");
            const projectKey = process.cwd().replace(/[^A-Za-z0-9]/g, "-");
            await store.append({{ projectKey, sessionId }}, [
              {{ type: "note", text: "\\u2028" + "x".repeat({LARGE}) }},
            ]);
            await sdk.renameSession(sessionId, "Named", {{ sessionStore: store }});
            const [info] = await sdk.listSessions({{ sessionStore: store }});
            assert.deepEqual([info.customTitle, info.firstPrompt], ["Named", "in-typescript"]);
            console.log(sessionId);
        """
        session = run(app, a, script, cwd=at[a])

    b.sessync("restore", session, cwd=at[b])
    assert max(map(len, b.transcript(session).read_bytes().split(b"\n"))) > LARGE
    b.claude("in-a-terminal", "--resume", session, cwd=at[b])
    assert "in-typescript" in heard(model)
    b.sessync("sync")

    with c.daemon("--no-follow"):
        script = f"""{WITH_THE_SDK}
            const store = new SessyncStore({{ cwd: "." }});
            const projectKey = process.cwd().replace(/[^A-Za-z0-9]/g, "-");
            const entries = await store.load({{ projectKey, sessionId: args[0] }});
            assert.equal(entries.find(({{ type }}) => type === "note").text.length, {LARGE + 1});
            console.log(await ask(store, "and-back", {{ continue: true }}));
        """
        assert run(app, c, script, session, cwd=at[c]) == session
    assert all(text in heard(model) for text in ("in-typescript", "in-a-terminal", "and-back"))
    assert [card["id"] for card in listed(b)] == [session]
    b.sessync("check")


def test_a_terminals_session_with_a_large_entry_goes_on_in_the_sdk(app, machines, model):
    a, b = machines("a"), machines("b")
    session = a.claude("from-a-terminal", cwd=a.project())["session_id"]
    # The CLI would refuse to send the model this much, so it goes in a field that isn't sent.
    start, field, rest = a.transcript(session).read_text().partition('"parentUuid"')
    a.transcript(session).write_text(f'{start}"padding":"{"y" * LARGE}",{field}{rest}')
    a.sessync("sync")
    with b.daemon("--no-follow"):
        script = f"""{WITH_THE_SDK}
            const store = new SessyncStore({{ cwd: "." }});
            const projectKey = process.cwd().replace(/[^A-Za-z0-9]/g, "-");
            await ask(store, "go-on", {{ resume: args[0] }});
            const entries = await store.load({{ projectKey, sessionId: args[0] }});
            assert.equal(entries.filter(({{ padding }}) => padding?.length === {LARGE}).length, 1);
        """
        run(app, b, script, session, cwd=b.project())
    assert all(text in heard(model) for text in ("from-a-terminal", "go-on"))


def test_a_tenant_over_tcp_resumes_elsewhere_and_stays_out_of_the_mirror(app, machines, model):
    a = machines(env={"SESSYNC_TOKEN": "open-sesame"})
    script = f"""{WITH_THE_SDK}
        const [url, one, two] = args;
        const of = (tenant, more) => new SessyncStore({{ url, tenant, ...more }});
        const id = await ask(of("acme"), "first", {{ cwd: one }});
        assert.equal(await ask(of("acme"), "second", {{ cwd: two, resume: id }}), id);
        const key = {{ projectKey: "acme", sessionId: id }};
        assert.equal(await of("globex").load(key), null);
        assert.deepEqual(await of("globex").listSessions("acme"), []);
        await of("globex").delete(key);
        await assert.rejects(of("acme", {{ token: "wrong" }}).load(key), {{ status: 401 }});
        assert.throws(() => of(undefined), /tenant/);
        console.log(id);
    """
    with a.daemon("--listen", "127.0.0.1:0") as daemon:
        url = "http://127.0.0.1:" + re.search(r"port=(\d+)", daemon.log)[1]
        session = run(app, a, script, url, a.project("one"), a.project("two"))
    assert "first" in heard(model)
    assert [(card["id"], card["tenant"]) for card in listed(a)] == [(session, "acme")]
    assert a.transcript(session)
    assert not list((a.root.parent / "store/sessions").glob("*/f*"))


def test_batches_wait_in_order_while_the_daemon_is_away(app, machines):
    a = machines()
    script = f"""{PRELUDE}
        const store = new SessyncStore(), key = {{ projectKey: "p", sessionId: "s" }};
        const [first, second] = [[{{ type: "a" }}], [{{ type: "b" }}]];
        for (const batch of [first, first, second]) {{
          await assert.rejects(store.append(key, batch), {{ kind: "NoDaemon" }});
        }}
        assert.equal(await store.flush(), false);
        await assert.rejects(store.close(), /Not stored: 2 entries of session s/);
        console.log("waiting");
        for await (const _ of createInterface(process.stdin)) break;
        assert.equal(await store.flush(), true);
        assert.deepEqual(await store.load(key), [...first, ...second]);
        const tooLarge = [{{ type: "c", text: "x".repeat(65 << 20) }}];
        await assert.rejects(store.append(key, tooLarge), {{ status: 413, message: /64 MiB/ }});
        await store.append(key, first);
        assert.equal((await store.load(key)).length, 3);
        assert.equal(await store.flush(), false);
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with a.popen(*app.command(script), **pipes) as client:
        try:
            assert client.stdout.readline() == "waiting\n"
            with a.daemon("--no-follow"):
                client.communicate("\n", timeout=60)
        finally:
            client.kill()
    assert client.returncode == 0
