"""In this process, make a folder behave as a Mac's disk: it keeps a spelling, and takes any."""

import builtins
import functools
import io
import os
import unicodedata

_ONE_PATH = ("stat", "lstat", "open", "mkdir", "rmdir", "unlink", "scandir", "listdir", "utime")
_listdir = os.listdir


def ignore_case(monkeypatch, root):
    def existing(path):
        if not isinstance(path, str | os.PathLike) or not str(path).startswith(f"{root}/"):
            return path
        found = str(root)
        for part in os.fspath(path)[len(found) + 1 :].split("/"):
            try:
                names = {_folded(name): name for name in _listdir(found)}
            except OSError:
                names = {}
            found += f"/{names.get(_folded(part), part)}"
        return found

    def patch(module, name, paths):
        real = getattr(module, name)

        @functools.wraps(real)
        def call(*args, **options):
            return real(*map(existing, args[:paths]), *args[paths:], **options)

        monkeypatch.setattr(module, name, call)

    for name in (*_ONE_PATH, "chmod"):
        patch(os, name, 1)
    for name in ("rename", "replace", "link"):
        patch(os, name, 2)
    for module in (builtins, io):
        patch(module, "open", 1)


def _folded(name):
    return unicodedata.normalize("NFD", name).casefold()
