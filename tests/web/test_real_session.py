"""Every prompt that the real CLI's model hears on a resume is in ``show`` and on the page."""

import json
import re
import shutil
import subprocess

from tests.support.browsing import PIXEL, image, sessync
from tests.support.machine import TOOLS
from tests.support.scenes import heard
from tests.support.wait import wait_until
from tests.support.world import SESSION

STREAMED = ("-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose")


def said(text):
    return set(re.findall(r"said-\w+", text))


def converse(machine, project, model):
    """A slash command, an image, a subagent, and a prompt that is typed during a tool call."""
    started, go_on = project / "started", project / "go-on"
    wait = f"touch {started}; until [ -e {go_on} ]; do sleep 0.05; done"
    agent = {"description": "Look", "prompt": "sub-task", "subagent_type": "general-purpose"}
    model.rules["said-slow"] = [{"tool": "Bash", "input": {"command": wait}}]
    model.rules["said-agent"] = [{"tool": "Agent", "input": {**agent, "run_in_background": False}}]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with machine.popen(
        "claude", *STREAMED, "--session-id", SESSION, *TOOLS, cwd=project, **pipes
    ) as cli:

        def send(content):
            message = {"type": "user", "message": {"role": "user", "content": content}}
            print(json.dumps(message), file=cli.stdin, flush=True)

        def finish_turn():
            assert any(json.loads(line)["type"] == "result" for line in cli.stdout)

        try:
            with_image = [image(PIXEL), {"type": "text", "text": "said-image"}]
            for content in ("/triage said-command", with_image, "said-agent"):
                send(content)
                finish_turn()
            send("said-slow")
            wait_until(started.exists)
            send("said-meanwhile")
            wait_until(lambda: "said-meanwhile" in machine.transcript(SESSION).read_text())
        finally:
            go_on.touch()
        finish_turn()


def test_what_the_model_hears_is_shown(machines, model, world, get):
    machine, peer = machines(), world.host("a")
    project = machine.project()
    (project / ".claude/commands").mkdir(parents=True)
    (project / ".claude/commands/triage.md").write_text("Triage\n\nsaid-expansion $ARGUMENTS")

    def resume(prompt, *flags):
        machine.claude(prompt, "--resume", SESSION, *flags, cwd=project)

    def stored():
        """Return what ``show`` prints, after checking it and the page against the model's ears."""
        folder = machine.transcript(SESSION).parent
        shutil.copytree(folder, peer.path().parent, dirs_exist_ok=True)
        peer.sync()
        shown, page = sessync(peer, "show", SESSION, "--verbose"), get("/session", id=SESSION).page
        conversation = page[page.index("<main") : page.index("</main>")]
        assert said(shown.stdout.partition("\n#1 ")[2]) == said(conversation) == said(heard(model))
        assert not re.search("&lt;/?(command-|local-command|system-reminder)", page)
        return shown, page

    converse(machine, project, model)
    transcript = machine.transcript(SESSION).read_text()
    assert '"queued_command"' in transcript
    answers = [e for e in map(json.loads, transcript.splitlines()) if e["type"] == "assistant"]
    resume("said-undone")
    resume("said-instead", "--resume-session-at", answers[-1]["uuid"])
    resume("said-last")
    shown, page = stored()
    kinds = ("command", "expansion", "image", "agent", "slow", "meanwhile", "instead", "last")
    assert said(shown.stdout) == {f"said-{kind}" for kind in kinds}
    assert shown.stdout.startswith("/triage said-command\n")
    assert "--all shows every message" in shown.stderr
    assert all(words in page for words in ("/image?", "Read this subagent"))

    resume("/compact")
    resume("said-after")
    assert "said-image" not in stored()[0].stdout
    assert said(sessync(peer, "show", SESSION, "--earlier").stdout) >= said(shown.stdout)
