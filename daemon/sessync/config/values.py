"""Parse one setting's text, wherever it came from.

A parser raises ``ValueError`` with the rest of a sentence that starts with the setting's name.
"""

import glob
import math
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from sessync.errors import UsageError

_ABSOLUTE_ON_ANY_OS = re.compile(r"/|\\\\|[A-Za-z]:[\\/]")
_URL_LIKE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[\\/]|s3:|s3//|arn:", re.IGNORECASE)
_SSE_MODES = {mode.lower(): mode for mode in ("AES256", "aws:kms", "aws:kms:dsse")}
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


class Paths(msgspec.Struct, frozen=True):
    """Parses values that hold paths, given what ``~`` and a relative path start from."""

    home: Path
    base: Path = Path()

    def local(self, text: str) -> Path:
        try:
            return Path(os.path.abspath(self.base / self._expand(text)))
        except FileNotFoundError:
            raise ValueError("is relative to a directory that is gone. Give a full path") from None

    def foreign(self, text: str) -> str:
        """A path as another host or container sees it, which may follow another OS's rules."""
        path = self._expand(text)
        if not _ABSOLUTE_ON_ANY_OS.match(path):
            raise ValueError(f"needs an absolute path, not {text!r}")
        trimmed = path.rstrip("/\\")
        is_root = not trimmed or trimmed.endswith(":")
        return path[: len(trimmed) + 1] if is_root else trimmed

    def store(self, text: str) -> str:
        if text.lower().startswith("s3://"):
            return _bucket_url(text)
        if _URL_LIKE.match(text):
            raise ValueError(
                "must be s3://bucket/prefix or a directory. For another provider, use s3:// and "
                "give its address with --endpoint"
            )
        return str(self.local(text))

    def pattern(self, text: str) -> str:
        """A glob over absolute paths. One that names no starting point matches at any depth."""
        first, slash, rest = text.rstrip("/").partition("/")
        if first in (".", "..") or first.startswith("~"):
            return os.path.normpath(glob.escape(str(self.local(first))) + slash + rest)
        if _ABSOLUTE_ON_ANY_OS.match(text):
            return self.foreign(text)
        return ("" if text.startswith("*") else "*/") + text.rstrip("/")

    def rule(self, source: str, target: str) -> tuple[str, str]:
        here = self.foreign(target) if _ABSOLUTE_ON_ANY_OS.match(target) else self.local(target)
        return self.foreign(source), str(here)

    def joined_rule(self, text: str) -> tuple[str, str]:
        splits = [
            (text[: m.start()].strip(), text[m.end() :].strip()) for m in re.finditer("=", text)
        ]
        if len(splits) > 1:  # a path may hold "=" too
            splits = [s for s in splits if s[1][:1] == "~" or _ABSOLUTE_ON_ANY_OS.match(s[1])]
        if len(splits) != 1 or not all(splits[0]):
            raise ValueError(f"must be FROM=TO, as in /Users/me/src=~/src, not {text!r}")
        return self.rule(*splits[0])

    def _expand(self, text: str) -> str:
        if text == "~" or text.startswith(("~/", f"~{os.sep}")):
            return str(self.home) + text[1:]
        if re.match(r"\$[{A-Za-z_]", text):
            raise ValueError("starts with a variable, which is not expanded. Use ~ or a full path")
        return os.path.expanduser(text)


def parse_rule(text: str, home: Path) -> tuple[str, str]:
    """Parse ``--map FROM=TO``. A relative TO starts from the current directory."""
    try:
        return Paths(home).joined_rule(clean(text))
    except ValueError as error:
        raise UsageError(f"--map {error}.") from None


def clean(text: str) -> str:
    """An empty value is refused: in CI it is usually a secret that was never set."""
    text = text.strip()
    if not text:
        raise ValueError("is empty. Give it a value, or leave it out")
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("holds a control character. Check its quotes and backslashes")
    return text


def endpoint(text: str) -> str:
    try:
        url = urlsplit(text)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        sound = False
    if not sound or re.search(r"[\s?#]", text):
        raise ValueError("must be a URL, such as https://s3.example.com or http://127.0.0.1:9000")
    if "@" in url.netloc:
        raise ValueError("can't hold credentials. Use AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"


def region(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?", text):
        raise ValueError(f"must be a region's code, such as eu-west-1, not {text!r}")
    return text


def sse(text: str) -> str:
    if text.lower() not in _SSE_MODES:
        raise ValueError(f"must be one of {', '.join(_SSE_MODES.values())}, not {text!r}")
    return _SSE_MODES[text.lower()]


def folder_name(text: str) -> str:
    if text in (".", "..") or re.search(r"[/\\]", text):
        raise ValueError(f"must be one folder's name, not {text!r}")
    return text


def boolean(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError(f"must be true or false, not {text!r}")
    return _TRUTH[text.lower()]


def when(text: str) -> str:
    if text.lower() not in ("ask", "always", "never"):
        raise ValueError(f"must be ask, always or never, not {text!r}")
    return text.lower()


def megabytes(text: str) -> float:
    return _number(text, 0.001, 10_000)


def days(text: str) -> float:
    return _number(text, 0, 36500)


def seconds(text: str) -> float:
    return _number(text, 0.01, 86400)


def _number(text: str, least: float, most: float) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        raise ValueError(f"must be a number from {least} to {most}, not {text!r}")
    return number


def _bucket_url(text: str) -> str:
    bucket, *folders = text[len("s3://") :].rstrip("/").split("/")
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", bucket):
        raise ValueError(
            "must name a bucket after s3://, as in s3://bucket/prefix. A server's address goes in "
            "--endpoint, and credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    if any(folder in ("", ".", "..") for folder in folders):
        raise ValueError("has //, /. or /.. in its prefix. Write it as s3://bucket/prefix")
    return "/".join([f"s3://{bucket}", *folders])
