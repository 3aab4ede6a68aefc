import os
import plistlib
import shlex
import subprocess

import pytest

from sessync.errors import SessyncError
from sessync.service.setup import confirm
from sessync.service.setup.environment import Environment
from sessync.service.setup.managers import (
    ServiceState,
    config_dir_flags,
    service_for,
    service_state,
)
from sessync.service.setup.units import user_unit
from sessync.system.macos import SWITCH
from tests.support.desk import settings_of
from tests.support.machine import SCRIPTS
from tests.support.programs import REPO, require_program

AWKWARD = """100% "odd" $HOME's \\ café"""


def verify(*units):
    """Only reads the files, and talks to no running systemd."""
    command = [require_program("systemd-analyze"), "verify", "--man=no", *units]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def directives(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


@pytest.fixture
def a(machines, monkeypatch):
    """Its service managers are fakes, which write their arguments to ``~/calls``."""
    a = machines(store=None)
    for name in ("systemctl", "launchctl"):
        (a.bin / name).write_text(
            f'#!/bin/sh\necho "$@" >> {a.home}/calls\n[ ! -e {a.home}/fail ]\n'
        )
        (a.bin / name).chmod(0o755)
    monkeypatch.setenv("PATH", a.env["PATH"])
    return a


def test_the_shipped_units_verify():
    verify(*(REPO / "systemd").glob("*.service"))


def test_the_shipped_user_unit_is_the_one_that_install_writes():
    shipped = directives((REPO / "systemd/sessync.service").read_text())
    written = directives(user_unit(["/usr/bin/env", "sessync", "daemon"], {}))
    assert [line for line in shipped if not line.startswith("Environment=PATH=")] == written


def test_the_unit_carries_choices_and_search_paths_but_no_secret(a):
    env = {
        "AWS_PROFILE": "work",
        "XDG_STATE_HOME": a.home / "state",
        "PATH": f".:{SCRIPTS}:bin:/usr/bin:/usr/bin",
        "AWS_CA_BUNDLE": "ca.pem",
        "no_proxy": "localhost",
        "HTTPS_PROXY": "me:hunter2@proxy:3128",
    }
    planned = a.sessync("service", "install", "--store", "s3://b/p/", "--dry-run", env=env)
    assert service_state(settings_of(a)) is ServiceState.NOT_INSTALLED

    unit = directives(planned.stdout)
    (start,) = (line for line in unit if line.startswith("ExecStart="))
    command = shlex.split(start.removeprefix("ExecStart="))
    assert command[:3] == [str(SCRIPTS / "sessync"), "daemon", "--store=s3://b/p"]
    assert "--profile=work" in command
    assert set(unit) >= {
        f"Environment=XDG_STATE_HOME={a.home}/state",
        f"Environment=PATH={SCRIPTS}:/usr/bin",
        f"Environment=AWS_CA_BUNDLE={a.home}/ca.pem",
        "Environment=no_proxy=localhost",
    }
    for secret in (a.env["AWS_SECRET_ACCESS_KEY"], "hunter2"):
        assert secret not in planned.stdout + planned.stderr
    assert "won't see this shell's AWS keys" in planned.stderr


def test_systemd_is_told_to_enable_the_unit_and_to_disable_it(a):
    service = service_for(settings_of(a))
    service.install(["/bin/true"], Environment.of({}))
    assert "--user enable sessync.service" in (a.home / "calls").read_text()
    assert service_state(settings_of(a)) is ServiceState.ACTIVE
    service.uninstall()
    assert (a.home / "calls").read_text().endswith("--user disable --now sessync.service\n")


def test_a_second_config_dir_gets_a_unit_of_its_own(a):
    other = settings_of(a, CLAUDE_CONFIG_DIR=a.home / AWKWARD)
    env = Environment.of({"HTTPS_PROXY": "me:secret@proxy:3128"})
    for settings in (other, other, settings_of(a)):
        service_for(settings).install(["/bin/true", *config_dir_flags(settings)], env)
    units = list((a.home / ".config/systemd/user").iterdir())
    assert len(units) == 2
    verify(*units)


def test_awkward_text_stays_one_literal_word(tmp_path):
    unit = user_unit([f"/opt/{AWKWARD}", "x"], {"A": AWKWARD})
    assert '\nExecStart=/usr/bin/env "/opt/100%% \\x22odd\\x22 $$HOME\'s \\x5c café" x\n' in unit
    assert '\nEnvironment="A=100%% \\x22odd\\x22 $HOME\'s \\x5c café"\n' in unit


def test_a_failing_service_manager_is_reported(a):
    (a.home / "fail").touch()
    done = a.sessync("service", "install", check=False)
    assert done.returncode == 1
    assert "`systemctl --user daemon-reload` failed" in done.stderr
    assert service_state(settings_of(a)) is ServiceState.NOT_INSTALLED


def test_a_service_that_never_answers_is_not_confirmed(a, monkeypatch):
    monkeypatch.setattr(confirm, "START_SECONDS", 0.01)
    settings = settings_of(a)
    assert confirm.confirm(settings, service_for(settings)) is None
    (a.home / "fail").touch()
    with pytest.raises(SessyncError, match=r"has stopped again.*journalctl"):
        confirm.confirm(settings, service_for(settings))


def test_macos_gets_a_launch_agent(a, monkeypatch):
    monkeypatch.setenv(SWITCH, "1")
    service = service_for(settings_of(a))
    service.install([f"/opt/{AWKWARD}<&>", "daemon"], Environment.of({}))
    path = a.home / "Library/LaunchAgents/sessync.plist"
    assert plistlib.loads(path.read_bytes())["ProgramArguments"] == [f"/opt/{AWKWARD}<&>", "daemon"]
    assert (a.home / "calls").read_text().endswith(f"bootstrap gui/{os.getuid()} {path}\n")
    assert service_for(settings_of(a)).path == path
