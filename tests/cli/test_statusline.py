"""``sessync statusline`` as an installed command."""

import json

from sessync.claude.hook_settings import SettingsFile


def test_it_is_never_installed_over_the_users_own_nor_removes_that(machines):
    a = machines()
    a.claude_dir.mkdir()
    path, own = a.claude_dir / "settings.json", '{"statusLine": {"command": "sessync statusline"}}'
    path.write_text(own)
    refused = a.sessync("statusline", "install", check=False)
    assert (refused.returncode, "was left alone" in refused.stderr) == (2, True)
    a.sessync("statusline", "uninstall")
    assert path.read_text() == own

    path.write_text('{"model": "mine"}')
    a.sessync("statusline", "install", "--store", "it's a store")
    command, given = SettingsFile(a.claude_dir).status_line, '{"transcript_path": "/none.jsonl"}'
    assert a.run("sh", "-c", command, input=given).stdout == "sessync: nothing to send\n"
    assert not (a.home / ".local/state").exists()
    a.sessync("statusline", "uninstall")
    assert json.loads(path.read_text()) == {"model": "mine"}


def test_bad_input_is_refused_and_a_bad_set_up_is_shown(machines):
    a = machines(env={"SESSYNC_STORE": ""})
    refused = a.sessync("statusline", input="[1", check=False)
    assert (refused.returncode, "statusline install" in refused.stderr) == (2, True)
    shown = a.sessync("statusline", input='{"transcript_path": "x"}').stdout
    assert shown.startswith("sessync: SESSYNC_STORE")
