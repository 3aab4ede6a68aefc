import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sessync.config import load_settings, parse_rule
from sessync.errors import UsageError
from tests.support.programs import REPO

EXAMPLE = REPO / "config/config.example.yaml"


@pytest.fixture
def home(scratch_home):
    return scratch_home


@pytest.fixture
def file(home):
    path = home / ".config/sessync/config.yaml"
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def load(home, file):
    def load(text=None, env=None, **flags):
        if text is not None:
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(env={"HOME": str(home), **(env or {})}, **flags)

    return load


def test_no_config_is_needed(load, home):
    settings = load()
    assert settings.store == str(home / ".local/share/sessync/store")
    assert settings.store_is_default
    assert settings.claude_dir == home / ".claude"
    assert settings.state_dir == home / ".local/state/sessync"
    assert settings.keys_dir == home / ".config/sessync/keys"


def test_xdg_folders_are_heeded_unless_empty_or_relative(load, home):
    settings = load(env={"XDG_DATA_HOME": "/data", "XDG_STATE_HOME": "", "XDG_CONFIG_HOME": "rel"})
    assert settings.store == "/data/sessync/store"
    assert settings.state_dir == home / ".local/state/sessync"
    assert settings.config_file == home / ".config/sessync/config.yaml"


@pytest.mark.parametrize(
    ("name", "variable", "form"),
    [
        ("store", "SESSYNC_STORE", "s3://{}"),
        ("claude_dir", "CLAUDE_CONFIG_DIR", "/{}"),
        ("agent_claude_dir", "SESSYNC_AGENT_CLAUDE_DIR", "/{}"),
        ("key_file", "SESSYNC_KEY_FILE", "/{}"),
        ("endpoint", "AWS_ENDPOINT_URL", "http://{}"),
        ("endpoint", "AWS_ENDPOINT_URL_S3", "http://{}"),
        ("region", "AWS_REGION", "{}"),
        ("region", "AWS_DEFAULT_REGION", "{}"),
        ("profile", "AWS_PROFILE", "{}"),
    ],
)
class TestEachSource:
    def test_flags_beat_variables_which_beat_the_file(self, load, name, variable, form):
        in_file = {"store": "s3://b", name: form.format("file")}
        text = "".join(f"{key}: {value}\n" for key, value in in_file.items())
        env, flag = {variable: form.format("variable")}, {name: form.format("flag")}
        results = [load(text), load(text, env), load(text, env, **flag)]
        expected = [form.format(source) for source in ("file", "variable", "flag")]
        assert [str(getattr(settings, name)) for settings in results] == expected

    def test_an_empty_value_is_refused(self, load, name, variable, form):
        with pytest.raises(UsageError, match=f"{variable} is empty"):
            load("store: s3://b", {variable: ""})
        with pytest.raises(UsageError, match=f"--{name.replace('_', '-')} is empty"):
            load("store: s3://b", **{name: " "})
        with pytest.raises(UsageError, match=f"`{name}` is empty"):
            load(f"{name}:\n")


@pytest.mark.parametrize("name", ["KEY", "CONFIG", "HOST", "POLL_SECONDS", "REQUIRE_STORE"])
def test_other_empty_variables_are_refused(load, name):
    with pytest.raises(UsageError, match=f"SESSYNC_{name} is empty"):
        load(env={f"SESSYNC_{name}": ""})


def test_a_directory_store_ignores_aws_variables(load):
    assert load(env={"AWS_PROFILE": "", "AWS_ENDPOINT_URL": "junk"}).endpoint is None


def test_only_the_key_file_flag_beats_a_key_in_the_environment(load):
    env = {"SESSYNC_KEY": "secret", "SESSYNC_KEY_FILE": "/b"}
    settings = load("key_file: /a", env)
    assert (settings.key, settings.key_file) == ("secret", None)
    settings = load(env=env, key_file="/c")
    assert (settings.key, settings.key_file) == (None, Path("/c"))


def test_a_container_can_forbid_the_default_store(load):
    env = {"SESSYNC_REQUIRE_STORE": "1"}
    with pytest.raises(UsageError, match="Set SESSYNC_STORE"):
        load(env=env)
    assert not load("store: /mnt/store", env).store_is_default


def test_a_fixed_project_folder_needs_a_config_dir(load):
    env = {"CLAUDE_CODE_PROJECT_DIR_NAME": "app"}
    assert load(env=env).project_dir_name is None
    assert load(env={**env, "CLAUDE_CONFIG_DIR": "~/.claude"}).project_dir_name == "app"
    with pytest.raises(UsageError, match="one folder's name"):
        load(env={"CLAUDE_CODE_PROJECT_DIR_NAME": "../x"}, claude_dir="/c")


@pytest.mark.parametrize("typed", ["s3://b/p/", "S3://b/p", " s3://b/p\r\n"])
def test_a_store_is_the_same_however_it_is_typed(load, typed):
    assert load(store=typed).store == "s3://b/p"


@pytest.mark.parametrize(
    "store",
    ["gs://x", "s3:/x", "s3:x", "s3//x", "s3://", "s3:///p", "s3://b//p", "s3://b/../p", "$HOME/x"],
)
def test_a_mistyped_store_never_becomes_a_directory(load, store):
    with pytest.raises(UsageError, match="--store"):
        load(store=store)


def test_a_store_inside_the_projects_is_refused_even_through_a_symlink(load, home):
    (home / ".claude/projects").mkdir(parents=True)
    (home / "link").symlink_to(home / ".claude/projects")
    with pytest.raises(UsageError, match="outside it"):
        load(store="~/link/store")


def test_relative_paths_start_where_they_were_written(load, file, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = load("store: data/\ncheckouts: [~, ../src]\nremap: {/x: here}", key_file="k")
    assert settings.store == str(file.parent / "data")
    assert settings.checkouts == (home, home / ".config/src")
    assert settings.remap == (("/x", str(file.parent / "here")),)
    assert settings.key_file == tmp_path / "k"


def test_patterns_are_anchored(load, file, home):
    patterns = load("exclude: [~/w/c-*/, ./demo, scratch, '*/tmp', /srv/]").exclude
    assert patterns == (f"{home}/w/c-*", f"{file.parent}/demo", "*/scratch", "*/tmp", "/srv")


@pytest.mark.parametrize(
    "rules",
    [
        "\n  /old/: ~/new\n  'D:\\w\\': ~",
        "\n- from: /old\n  to: ~/new/\n- {From: 'D:\\w', To: ~}",
        "\n- /old=~/new\n- D:\\w = ~",
    ],
)
def test_each_form_of_remap_gives_the_same_rules(load, home, rules):
    assert load(f"remap:{rules}").remap == (("/old", f"{home}/new"), ("D:\\w", str(home)))


def test_a_rule_may_hold_roots_and_equals_signs(home):
    assert parse_rule("/a=b=/c=d", home) == ("/a=b", "/c=d")
    assert parse_rule("C:\\=/", home) == ("C:\\", "/")


@pytest.mark.parametrize("rule", ["", "/a", "/a=", "=/b", "a=/b", "/a=/b=/c"])
def test_a_bad_rule_is_refused(home, rule):
    with pytest.raises(UsageError, match="--map"):
        parse_rule(rule, home)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("host: a\nstroe: /x", "line 2: unknown key 'stroe'. Did you mean `store`"),
        ("zzz: 1", "The keys are"),
        ("host: a\nHost: b", "`host` is set twice"),
        ("follow: maybe", "`follow` must be true or false"),
        ("poll_seconds: 0", "`poll_seconds` must be a number"),
        ("follow_days: nan", "`follow_days` must be a number"),
        ("store: [a]", "`store` has a list"),
        ("store: ~", "write ~/"),
        ("endpoint: localhost:9000", "`endpoint` must be a URL"),
        ("sse: rot13", "`sse` must be one of"),
        ("sse: aes256\nkms_key_id: k", "needs `sse: aws:kms`"),
        ("remap: {/a: /b, /a/: /c}", "two rules for /a"),
        ("remap: [{from: /a}]", "one `from` and one `to`"),
        ('remap: {"D:\\new": /b}', "control character"),
        ("exclude:\n- */x", "line 2: not valid YAML"),
        ("store:s3://b", "must hold lines such as"),
        (b"host: \xff", "UTF-8"),
        pytest.param("#" * (2 << 20), "over 1 MiB", id="huge"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, file, text, message):
    with pytest.raises(UsageError, match=re.escape(message)) as caught:
        load(text)
    assert str(file) in str(caught.value)


@pytest.mark.parametrize(
    "text",
    ["key: hunter2", "key: 'hunter2", "endpoint: http://me:hunter2@s3", "store: s3://me:hunter2@b"],
)
def test_a_misplaced_secret_is_not_echoed(load, text):
    with pytest.raises(UsageError) as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    clean = load("host: '007'\nfollow: false\nfollow_days: 3\n")
    assert load("Host: 007\r\nfollow: No\r\nfollow-days: 3\r\n".encode(encoding)) == clean
    assert (clean.host, clean.follow, clean.follow_days) == ("007", False, 3)


def test_a_config_that_would_be_missed_is_refused(load, file):
    with pytest.raises(UsageError, match="no config file"):
        load(config="~/typo.yaml")
    assert load(config="~/new.yaml", config_may_be_missing=True).config_file.name == "new.yaml"
    file.with_suffix(".yml").touch()
    with pytest.raises(UsageError, match="Rename it"):
        load()


def test_the_example_changes_nothing_as_it_is(load):
    defaults = load()
    assert load(EXAMPLE.read_text()) == defaults


def test_the_example_shows_every_key_and_loads_uncommented(load):
    text = re.sub(r"(?m)^#(?=\w|  )", "", EXAMPLE.read_text())
    settings = load(text)
    assert (settings.store, len(settings.remap)) == ("s3://my-bucket/sessions", 2)
    not_in_a_file = {"home", "config_file", "store_is_default", "project_dir_name", "key"}
    not_in_a_file.add("may_prompt")
    keys = {field.name for field in dataclasses.fields(settings)} - not_in_a_file
    assert set(re.findall(r"(?m)^(\w+):", text)) == keys
    manual = (REPO / "docs/configuration.md").read_text()
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_a_plain_start_loads_no_heavy_library():
    script = """
import sys
from sessync.backends import connect, keys
from sessync.config import load_settings
settings = load_settings()
connect.connect(settings).list("")
keys.given_key(settings), keys.Keyring(settings.keys_dir).find([], "")
print(*{"yaml", "botocore", "cryptography"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == []
