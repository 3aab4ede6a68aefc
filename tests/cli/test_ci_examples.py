"""The CI files in config/, with their sessync line run as it is written."""

import json
import re

import pytest
import yaml

from sessync.backends.keys import Key
from tests.support.programs import REPO, require_program
from tests.support.scenes import fake_claude, start_session

GITHUB, GITLAB = REPO / "config/github-actions.yaml", REPO / "config/gitlab-ci.yaml"
CLOSED = REPO / "config/github-actions-closed.yaml"
ACTION = REPO / "config/github-claude-action.yaml"
HOSTILE = 'org/"$(touch made)`touch made`'


def github_steps(path=GITHUB):
    (job,) = yaml.safe_load(path.read_text())["jobs"].values()
    assert "SESSYNC_KEY" not in job.get("env", {})
    return job["steps"]


@pytest.mark.parametrize("path", [GITHUB, CLOSED, ACTION], ids=lambda path: path.stem)
def test_a_workflow_is_valid_expands_nothing_into_a_script_and_keys_sessync_alone(machines, path):
    machines().run(require_program("actionlint"), path)
    for step in github_steps(path):
        assert "${{" not in step.get("run", "")
        assert ("SESSYNC_KEY" in step.get("env", {})) == ("sessync " in step.get("run", ""))


def test_the_steps_round_anthropics_action_resume_until_the_pull_request_closes(machines, tmp_path):
    env = {"GITHUB_REPOSITORY": HOSTILE, "PR": "7", "GITHUB_OUTPUT": tmp_path / "output"}
    runner = machines(env=env | {"SESSYNC_KEY": Key.generate().text})
    restore, _, store = (step.get("run") for step in github_steps(ACTION)[-3:])

    def step(script, **options):
        return runner.run("bash", "-ec", script, cwd=runner.project(), **options)

    # A secret that is missing arrives as empty text.
    assert step(restore, env={"SESSYNC_KEY": ""}, check=False).returncode == 2
    talk = start_session(runner)
    for script in (store, restore, github_steps(CLOSED)[-1]["run"], restore):
        step(script)
    assert (tmp_path / "output").read_text() == f"resume=--resume {talk.id}\nresume=\n"
    assert "deleted already" in step(github_steps(CLOSED)[-1]["run"]).stderr


def test_the_recipe_for_separate_steps_keeps_the_key_from_claude(machines):
    page = (REPO / "docs/ci.md").read_text()
    script = re.search(r"## In separate steps.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    runner = machines(env={"REF": "pr-7", "SESSYNC_KEY": Key.generate().text})
    fake_claude(runner)
    child = json.loads(runner.run("bash", "-ec", script, cwd=runner.project()).stdout)
    assert "SESSYNC_KEY" not in child["env"]


@pytest.mark.parametrize(
    ("script", "variables", "ref"),
    [
        (github_steps()[-1]["run"], ("GITHUB_REPOSITORY", "PR"), "pr-7"),
        (
            yaml.safe_load(GITLAB.read_text())["review"]["script"][-1],
            ("CI_PROJECT_PATH", "CI_MERGE_REQUEST_IID"),
            "mr-7",
        ),
    ],
    ids=["github", "gitlab"],
)
def test_the_job_resumes_its_pull_requests_session(machines, script, variables, ref):
    runner = machines(env=dict(zip(variables, (HOSTILE, "7"), strict=True)))
    runner.env["SESSYNC_KEY"] = Key.generate().text
    talk = start_session(runner)
    runner.sessync("sync", "--ref", f"{HOSTILE}/{ref}", cwd=talk.cwd)
    fake_claude(runner)

    child = json.loads(runner.run("bash", "-ec", script, cwd=talk.cwd).stdout)

    assert child["args"][:3] == ["--resume", talk.id, "-p"]
    assert "SESSYNC_KEY" not in child["env"]
    assert not list(runner.home.rglob("made"))
