"""The text of the user unit and the launchd agent. A test holds systemd/ to the former."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

_USER_UNIT = """\
[Unit]
Description=Mirror Claude Code sessions to object storage
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
ExecReload=/bin/kill -HUP $MAINPID
{environment}{private}# For credentials, which a service doesn't inherit from a shell.
EnvironmentFile=-%h/.config/sessync/env
Restart=on-failure
RestartSec=5
# A bad config or a wrong key needs a person.
RestartPreventExitStatus=2 6
WatchdogSec=60
# The final flush tries for 25 s.
TimeoutStopSec=30
NoNewPrivileges=yes

[Install]
WantedBy=default.target
"""


def user_unit(argv: Sequence[str], env: Mapping[str, str], private: Path | None = None) -> str:
    """``private`` is a file of further variables, which the unit only names."""
    if re.search(r"""["'\\$]""", argv[0]):  # systemd refuses these in a program's own path.
        argv = ["/usr/bin/env", *argv]
    return _USER_UNIT.format(
        command=" ".join(map(unit_argument, argv)),
        environment="".join(f"Environment={_quoted(f'{k}={v}')}\n" for k, v in env.items()),
        private=f"EnvironmentFile={_as_pattern(private)}\n" if private else "",
    )


def unit_argument(text: str) -> str:
    return _quoted(text.replace("$", "$$"))


def launch_agent(
    label: str, argv: Sequence[str], env: Mapping[str, str], log_file: Path, private: Path | None
) -> str:
    if private:  # launchd reads no file of variables.
        argv = ["/bin/sh", "-ac", '. "$0" && exec "$@"', str(private), *argv]
    agent = {
        "Label": label,
        "ProgramArguments": list(argv),
        "EnvironmentVariables": dict(env),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": 30,
        "ExitTimeOut": 30,
        "StandardErrorPath": str(log_file),
    }
    import plistlib

    return plistlib.dumps(agent).decode()


def _as_pattern(path: Path) -> str:
    """``EnvironmentFile`` takes no quotes, and expands wildcards and specifiers."""
    return re.sub(r"[\\*?[]", r"\\\g<0>", str(path)).replace("%", "%%")


def _quoted(text: str) -> str:
    """One word, by the rules of systemd.syntax(7), with no specifier left in it."""
    if re.fullmatch(r"[\w@+=:,./-]+", text, re.ASCII):
        return text
    escaped = re.sub(r'["\\\x00-\x1f\x7f]', lambda char: f"\\x{ord(char[0]):02x}", text)
    return '"' + escaped.replace("%", "%%") + '"'
