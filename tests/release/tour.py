"""Use one version of sessync as programs do, and note all that they could come to rely on."""

import contextlib
import http.client
import json
import os
import re

from prometheus_client.parser import text_string_to_metric_families

from sessync.backends.keys import Key
from tests.support.scenes import say, start_session
from tests.support.workload import Conversation

TOKEN = "open-sesame"
USE_THE_API = """
    import dataclasses, json, os, sessync
    results = [sessync.restore(latest=True), sessync.flush(ref="pr-1"), *sessync.list_sessions()]
    print(json.dumps([
        [type(result).__name__, name, type(value).__name__]
        for result in results for name, value in dataclasses.asdict(result).items()
        if value is not None
    ]))
"""


class Tour:
    """Making one runs it. ``facts`` then holds pairs of a subject and a statement."""

    def __init__(self, a, b, variables, example_config):
        self.a, self.b, self.facts = a, b, set()
        self._store = a.root / "store"
        self._store.with_name("objects").mkdir()
        self._store.with_name("no-folder").touch()
        self._point_store_at("objects")
        env = {"SESSYNC_STORE": self._store, "SESSYNC_KEY": Key.generate().text}
        for machine in (a, b):
            machine.env |= env
        self._make_a_history()
        self._read_and_edit()
        self._configure(variables, example_config)
        self._use_the_api()
        self._use_the_daemon()
        self._fail()

    def sessync(self, machine, *args, **options):
        """Run a command in the machine's project, and note the shape of any JSON that it prints."""
        done = machine.sessync(*args, cwd=machine.project(), **options)
        if "--json" in args:
            self._note_shape(f"sessync {args[0]} --json", json.loads(done.stdout))
        return done

    def _note_shape(self, subject, value, path=""):
        self.facts.add((subject, f"has {path or 'a reply'}"))
        if value is not None:
            kind = "number" if type(value) in (int, float) else type(value).__name__
            self.facts.add((subject, f"has {path or 'a reply'} as {kind}"))
        if isinstance(value, dict):
            for key, item in value.items():
                name = "<id>" if re.fullmatch(r"[0-9a-f-]{36}|", key) else key
                self._note_shape(subject, item, f"{path}.{name}")
        elif isinstance(value, list):
            for item in value:
                self._note_shape(subject, item, f"{path}[]")

    def _make_a_history(self):
        """A session with tool calls, a subagent, a bad line, a rewrite and a fork, and a ref's."""
        a, b = self.a, self.b
        a.project(git_remote="https://forge.example/org/app")
        talk = start_session(a, "a secret")
        self._talk, self.id, path = talk, talk.id, a.transcript(talk.id)
        with path.open("ab") as file:
            file.write(b"not json\n" + talk.tool_step())
        agent = path.with_suffix("") / "subagents/agent-a1.jsonl"
        agent.parent.mkdir(parents=True)
        agent.write_bytes(Conversation(talk.cwd, 5).exchange("help"))
        agent.with_suffix(".meta.json").write_text('{"agentType":"helper","description":"Helps"}')
        self.sessync(a, "status", "--json")
        self.sessync(a, "sync", "--json", "--dry-run")
        self.sessync(a, "sync", "--json")
        path.write_bytes(path.read_bytes().replace(b"a secret", b"an edit"))
        self.sessync(a, "sync")
        self.sessync(b, "restore", self.id, "--json")
        for machine in (a, b):
            self._go_on(machine, talk)
            self.sessync(machine, "sync")
        self.sessync(b, "restore", self.id, "--json")
        self._job = start_session(a, "a job", seed=1)
        self.sessync(a, "sync", self._job.id, "--ref=pr-1")

    def _read_and_edit(self):
        for args in (
            ["rename", self.id, "A title"],
            ["tag", self.id, "a-tag"],
            ["fork", self.id],
            ["list"],
            ["show", self.id],
            ["show", self.id, "--agent=a1"],
            ["show", self._job.id],
            ["history", self.id],
            ["status"],
            ["doctor"],
            ["check"],
            ["compact"],
            ["prune", "--older-than=1d", "--dry-run"],
        ):
            self.sessync(self.b, *args, "--json")
        given = self.sessync(self.a, "run", "--ref=pr-1", "env").stdout
        self.facts |= {("run", f"sets {name}") for name in re.findall(r"(?m)^SESSYNC_\w+", given)}

    def _configure(self, variables, example_config):
        for name in variables:  # That an empty one is refused shows that it is heeded.
            done = self.sessync(self.a, "status", env={name: ""}, check=False)
            if name in done.stderr:
                self.facts.add(("variable", f"{name} is exit {done.returncode} if it is empty"))
        config = self.a.home / "config.yaml"
        config.write_text("zzz: 1")
        said = self.sessync(self.a, "status", "--config", config, check=False).stderr
        keys = re.search(r"The keys are (.*)\.", said)[1].split(", ")
        self.facts |= {("config", f"has key {key}") for key in keys}
        config.write_text(re.sub(r"(?m)^#(?=\w|  )", "", example_config))
        self.sessync(self.a, "status", "--config", config)

    def _use_the_api(self):
        for kind, field, value in json.loads(self.a.sdk(USE_THE_API, cwd=self.a.project())):
            self.facts.add((f"sessync.{kind}", f"{field} is a {value}"))

    def _use_the_daemon(self):
        b, cwd = self.b, str(self.b.project())
        filters = f"cwd={cwd}&limit=9&offset=0&tag=a-tag&host=b&search=title"
        with self._daemon("--no-follow"):
            for path in ("/healthz", "/readyz", "/v1/status", "/v1/sessions"):
                self._request("GET", path)
            self._request("GET", f"/v1/sessions?{filters}")
            self._request("POST", "/v1/flush")
            self._request("POST", "/v1/flush", session_id=self.id)
            self._request("POST", "/v1/restore", session_id=self.id, force=True)
            self._request("POST", "/v1/restore", latest=True, cwd=cwd, dry_run=True)
            self._request("POST", "/v1/restore", ref="pr-1", cwd=cwd)
            self._request("POST", "/v1/restore", case="no choice")
            self._request("POST", "/v1/restore", case="no such session", session_id="abcdef")
            with self._open_in_claude(b):
                self._request("POST", "/v1/restore", case="live", session_id=self._job.id)
            self._request("GET", "/v1/status", case="a wrong token", token="wrong")
            self._request("GET", "/v1/nothing", case="no such route")
            self._note_metrics(self._request("GET", "/metrics"))
            with self._store_away():
                self._go_on(b, self._talk)
                self._request("POST", "/v1/flush", case="no store")
                self._request("GET", "/v1/status")
            probe = b.run(b.python, "-m", "sessync.service.probe", "get", "/readyz")
            self._note_shape("probe", json.loads(probe.stdout))
        with self._daemon("--ref=pr-1", "--cwd", cwd):
            self._request("GET", "/v1/status")

    @contextlib.contextmanager
    def _daemon(self, *args):
        with self.b.daemon("--listen=127.0.0.1:0", *args, env={"SESSYNC_TOKEN": TOKEN}) as daemon:
            self._port = int(re.search(r"port=(\d+)", daemon.log)[1])
            yield

    def _request(self, method, path, *, case="", token=TOKEN, **body):
        route, _, query = path.partition("?")
        subject, headers = f"{method} {route}", {"Authorization": f"Bearer {token}"}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, 60)) as server:
            server.request(method, path, json.dumps(body) if body else None, headers)
            reply = server.getresponse()
            text = reply.read().decode()
        if case:
            error = json.loads(text)
            self.facts.add(
                (subject, f"{case}: {reply.status} {error['kind']} {error['exit_code']}")
            )
        else:
            assert reply.status == 200, f"{subject}: {text}"
            fields = [*body, *re.findall(r"(\w+)=", query)]
            self.facts |= {(subject, f"takes {field}") for field in fields}
        self.facts.add((subject, f"gives {reply.headers.get_content_type()}"))
        if route != "/metrics":
            self._note_shape(subject, json.loads(text))
        return text

    def _note_metrics(self, text):
        for family in text_string_to_metric_families(text):
            self.facts.add(("metric", f"{family.name} is a {family.type}"))
            for sample in family.samples:
                self.facts.add(("metric", f"{sample.name} has labels {sorted(sample.labels)}"))

    @contextlib.contextmanager
    def _open_in_claude(self, machine):
        """Claim the ref's session there, for this process, while the store has more of it."""
        self._go_on(self.a, self._job)
        self.sessync(self.a, "sync")
        claim = machine.claude_dir / "sessions/1.json"
        claim.parent.mkdir(exist_ok=True)
        claim.write_text(json.dumps({"pid": os.getpid(), "sessionId": self._job.id}))
        yield
        claim.unlink()

    @contextlib.contextmanager
    def _store_away(self):
        """The store is reached through a symlink, so that it goes and comes in one step."""
        self._point_store_at("no-folder")
        yield
        self._point_store_at("objects")

    def _point_store_at(self, name):
        link = self._store.with_name("link")
        link.symlink_to(name)
        link.replace(self._store)

    def _go_on(self, machine, talk):
        talk.cwd = str(machine.project())
        say(machine, talk, f"on {machine.name}")

    def _fail(self):
        def note(case, *args, **options):
            done = self.sessync(self.b, *args, check=False, **options)
            self.facts.add(("exit status", f"{case}: {done.returncode}"))

        note("a bad flag", "sync", "--no-such-flag")
        note("no such session", "restore", "abcdef")
        note("no such session, if it exists", "restore", "abcdef", "--if-exists")
        note("no such ref", "restore", "--ref=none")
        note("no such version", "restore", self.id, "--at=abcdef12")
        note("not confirmed", "delete", self.id)
        note("a wrong key", "list", env={"SESSYNC_KEY": Key.generate().text})
        note("no key", "list", env={"SESSYNC_KEY": None})
        note("a failed check-up", "doctor", "--json", env={"SESSYNC_KEY": None})
        note("the command's own", "run", "sh", "-c", "exit 42")
        note("a signal to the command", "run", "sh", "-c", "kill $$")
        note("no such command", "run", "no-such-program")
        with self._open_in_claude(self.b):
            note("live", "restore", self._job.id)
        for path in (self._store / "sessions" / self.id).iterdir():
            path.write_bytes(b"damaged")
        note("damage, checked", "check", "--json")
        note("damage, drawn", "history", self.id, "--json")
        note("damage, repaired", "check", "--repair", "--json")
        self._go_on(self.b, self._job)
        with self._store_away():
            note("no store", "sync")
            self.sessync(self.b, "status", "--json", check=False)
