"""sessync's line in a shell's start-up file."""

import pytest

from sessync.service.setup.shell import SHELLS, StartupFile


@pytest.mark.parametrize("shell", SHELLS)
def test_the_line_goes_last_and_once_and_comes_out_of_a_linked_file(tmp_path, shell):
    def read():
        return StartupFile(shell, tmp_path, {})

    dotfile, program, alias = (
        tmp_path / "dotfile",
        "/my bin/it's/sessync",
        "alias claude=/x/claude\n",
    )
    dotfile.write_bytes(b"# caf\xe9\n")
    read().path.parent.mkdir(parents=True, exist_ok=True)
    read().path.symlink_to(dotfile)

    assert read().install(program, ["--config=/a b"])
    assert not read().install(program, ["--config=/a b"])
    assert (read().executable, read().is_overridden) == (program, False)
    dotfile.write_bytes(dotfile.read_bytes() + alias.encode())
    assert read().is_overridden
    assert read().install(program, [])
    assert not read().is_overridden
    assert read().uninstall()
    assert dotfile.read_bytes() == b"# caf\xe9\n" + alias.encode()
    assert not read().has_function


def test_a_line_that_a_person_typed_counts_and_is_left_alone(tmp_path):
    (tmp_path / ".zshrc").write_text('eval "$(sessync shell-init zsh)"\nalias claude="claude -v"\n')
    file = StartupFile("zsh", tmp_path / "home", {"ZDOTDIR": str(tmp_path)})
    assert (file.has_function, file.is_overridden, file.uninstall()) == (True, False, False)


@pytest.mark.parametrize(
    ("shell", "text", "hides"),
    [
        ("bash", "alias claude='CLAUDE_CONFIG_DIR=~/work /opt/claude'", True),
        ("bash", "alias claude='CLAUDE_CONFIG_DIR=~/work claude'", False),
        ("zsh", 'claude() {\n  CLAUDE_CONFIG_DIR=~/work command claude "$@"\n}', True),
        ("zsh", 'claude() { command claude "$@"; }\nf() {\n  CLAUDE_CONFIG_DIR=x g\n}', False),
        ("fish", "function claude\n  CLAUDE_CONFIG_DIR=~/work command claude $argv\nend", True),
        ("fish", "alias claude-work 'CLAUDE_CONFIG_DIR=~/work claude'", False),
    ],
)
def test_a_config_dir_that_only_claude_gets_is_noticed(tmp_path, shell, text, hides):
    path = StartupFile(shell, tmp_path, {}).path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    file = StartupFile(shell, tmp_path, {})
    file.install("/bin/sessync", [])
    assert file.hides_config_dir == hides
    file.install("/bin/sessync", ["--claude-dir", "/work"])
    assert not file.hides_config_dir
