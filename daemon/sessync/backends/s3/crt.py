"""Spare a command the import of AWS's C runtime, which is a tenth of its start."""

import contextlib
import os
import sys
from pathlib import Path

_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


def hide_unless_needed() -> None:
    """Have botocore do without it, unless a profile uses ``aws login``, its one use here.

    This holds for the whole process, so it is not for a program that only imports sessync.
    """
    for variable, usual in _FILES.items():
        with contextlib.suppress(OSError):
            path = os.path.expanduser(os.path.expandvars(os.environ.get(variable, usual)))
            if b"login_session" in Path(path).read_bytes().lower():
                return
    sys.modules.setdefault("awscrt", None)  # type: ignore[arg-type]
