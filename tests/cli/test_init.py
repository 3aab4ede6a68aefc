"""``init`` and ``key``, as a person with several hosts uses them."""

import json
import stat

from sessync.backends.keys import Key
from tests.support.machine import NOWHERE
from tests.support.programs import require_program
from tests.support.scenes import in_terminal, listed, start_session
from tests.support.service_manager import managed

NO_AWS_SETTINGS = {"AWS_ENDPOINT_URL": None}


def init(machine, bucket, *more, **options):
    where = ("--store", bucket.url, "--endpoint", bucket.server.url, "--region", "us-east-1")
    return machine.sessync("init", *where, *more, **options)


def config_of(machine):
    return machine.home / ".config/sessync/config.yaml"


def keys_of(machine):
    return list(machine.home.glob(".config/sessync/keys/*"))


def test_a_new_bucket_is_encrypted_and_a_second_host_joins_with_the_key(machines, bucket):
    a, b = machines(store=None), machines(store=None)
    talk = start_session(a)

    first = init(a, bucket)

    assert talk.cwd in first.stdout
    assert "back it up" in first.stderr
    (saved,), (marker,) = keys_of(a), bucket.names()
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert bucket.server.url in config_of(a).read_text()
    a.env |= NO_AWS_SETTINGS
    key = a.sessync("key", "show").stdout
    assert marker.endswith(Key.parse(key).id)
    assert key.strip() not in first.stdout + first.stderr
    a.sessync("sync")

    stored = bucket.names()
    keyless = init(b, bucket, check=False)
    assert keyless.returncode == 6
    assert "sessync key import" in keyless.stderr
    b.env |= NO_AWS_SETTINGS
    assert b.sessync("key", "import", input=Key.generate().text, check=False).returncode == 6
    assert (keys_of(b), bucket.names()) == ([], stored)
    b.sessync("key", "import", input=f"\ufeff{key.strip().upper()}\r\n")
    assert [card["id"] for card in listed(b)] == [talk.id]

    before = config_of(a).read_bytes()
    a.sessync("init")
    assert (config_of(a).read_bytes(), keys_of(a), bucket.names()) == (before, [saved], stored)


def test_no_encrypt_makes_a_plain_store_and_warns(machines, bucket):
    a = machines(store=None)
    assert "without encryption" in init(a, bucket, "--no-encrypt").stderr
    assert bucket.names()[0].endswith("-plain")
    assert keys_of(a) == []
    assert init(a, bucket, "--encrypt", check=False).returncode == 2


def test_a_store_that_does_not_work_leaves_no_config_and_no_key(machines):
    a = machines(store=None)
    assert a.sessync("init", "--store=s3://b/p", "--endpoint", NOWHERE, check=False).returncode == 4
    assert not config_of(a).parent.exists()


def test_a_key_that_cannot_be_saved_is_never_used(machines, tmp_path):
    a = machines()
    config_of(a).parent.mkdir(parents=True)
    config_of(a).write_text("keys_dir: ./config.yaml/keys\n")
    failed = a.sessync("init", "--encrypt", check=False)
    assert "Can't save the key" in failed.stderr
    assert not list(tmp_path.glob("store/meta/*"))


def test_a_linked_config_keeps_its_link_and_its_excluded_projects_are_not_listed(machines):
    a = machines()
    talk = start_session(a)
    dotfile = a.home / "dotfile.yaml"
    dotfile.write_text("# mine\nexclude: ~/src\n")
    config_of(a).parent.mkdir(parents=True)
    config_of(a).symlink_to(dotfile)

    assert talk.cwd not in a.sessync("init").stdout

    assert config_of(a).is_symlink()
    assert dotfile.read_text() == f"# mine\nexclude: ~/src\nstore: {a.env['SESSYNC_STORE']}\n"


def test_a_dry_run_writes_nothing(machines, tmp_path):
    a = machines()
    assert "Would set up an encrypted" in a.sessync("init", "--encrypt", "--dry-run").stderr
    assert not config_of(a).parent.exists()
    assert not (tmp_path / "store").exists()


def test_only_a_terminal_is_asked_for_the_store(machines):
    a, b = machines(store=None), machines(store=None)
    assert in_terminal(a, "init", "--no-service", typed="~/chosen/\nn\nn\nn\n")[0] == 0
    assert config_of(a).read_text() == f"store: {a.home}/chosen\n"
    b.sessync("init", input="~/chosen/\n")
    assert "chosen" not in config_of(b).read_text()


def test_each_of_several_stores_has_its_own_key(machines, tmp_path):
    a = machines(store=None)
    given = a.sessync("key", "new").stdout
    assert keys_of(a) == []
    a.sessync("init", "--store", tmp_path / "one", env={"SESSYNC_KEY": given})
    a.sessync("init", "--store", tmp_path / "two", "--encrypt")
    (tmp_path / "one").rename(tmp_path / "moved")

    assert a.sessync("key", "show", "--store", tmp_path / "moved").stdout == given
    assert a.sessync("key", "show").stdout not in ("", given)


def test_one_command_sets_up_every_part_and_each_comes_out_again(machines, tmp_path):
    a = machines(store=None, env={"SHELL": "/bin/bash"})
    own, rc = "alias claude='claude --verbose'\r\n# no last newline", a.home / ".bashrc"
    rc.write_bytes(own.encode())
    with managed(a):
        status, _, said = in_terminal(a, "init", typed=f"{tmp_path / 'store'}\n\n\n\n\n\n")
        assert status == 0, said
        assert config_of(a).read_text().endswith("code: true\n")
        start_session(a)
        checks = {each["check"]: each for each in json.loads(a.sessync("doctor", "--json").stdout)}
        assert {checks[part]["level"] for part in ("service", "hooks", "shell")} == {"ok"}
        assert a.run("bash", "-ic", "type -at claude").stdout.split()[:2] == ["alias", "function"]
        written = [rc, a.claude_dir / "settings.json", *a.home.glob(".config/systemd/user/*")]
        assert not any("--store" in path.read_text() for path in written)
        assert "[Y/n]" not in in_terminal(a, "init", typed="\n")[2]

        a.sessync("service", "uninstall")
    a.sessync("shell-init", "--uninstall")
    assert rc.read_bytes() == f"{own}\n".encode()


def test_flags_answer_without_a_terminal_and_a_part_that_fails_stops_no_other(machines):
    a = machines(env={"SHELL": "/usr/bin/fish"})
    a.claude_dir.mkdir()
    (a.claude_dir / "settings.json").write_text("{")

    done = a.sessync("init", "--hooks", "--shell", check=False)

    assert done.returncode == 2
    assert "sessync init --hooks`" in done.stderr
    assert "sessync_start" in a.run(require_program("fish"), "-c", "functions claude").stdout
    assert not (a.home / ".config/systemd").exists()
