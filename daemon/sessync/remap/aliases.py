"""The address that a git remote stands for, found with no network.

The answers are kept for as long as the config files that gave them are unchanged.
"""

import configparser
import contextlib
import functools
import os
import re
import subprocess
import threading
from pathlib import Path

from sessync.remap import ssh_config
from sessync.remap.git import Checkout, normalise_remote, ssh_address

_SYSTEM_CONFIGS = ("/etc/gitconfig", "/usr/local/etc/gitconfig", "/opt/homebrew/etc/gitconfig")
_GIT_VARIABLES = ("PATH", "XDG_CONFIG_HOME", "GIT_CONFIG_")
_MAY_REWRITE = re.compile(rb"insteadof|\[\s*include", re.IGNORECASE)
_GIT_SECONDS = 5
_MAX_KEPT = 4096
_CODECOMMIT = re.compile(r"codecommit(?:::([\w-]+))?://(?:(.*)@)?([^@/]+)/?", re.IGNORECASE)
_AZURE = r"dev.azure.com/\1/\2/_git/\3"
_RESPELLINGS = (
    (r"^www\.(github\.com|gitlab\.com|bitbucket\.org)/", r"\1/"),
    (r"^vs-ssh\.visualstudio\.com/v3/([^/]+)/([^/]+)/([^/]+)$", _AZURE),
    (r"^([^./]+)\.visualstudio\.com/(?:defaultcollection/)?", r"dev.azure.com/\1/"),
    (r"^dev\.azure\.com/([^/]+)/_git/(([^/]+))$", _AZURE),  # Named as its project is.
    (r"^git-codecommit-fips\.", "git-codecommit."),
)

_Versions = list[tuple[int, int, int] | None]
_kept: dict[object, tuple[list[Path], _Versions, tuple[str, ...]]] = {}
_resolving = threading.Lock()


def resolved_remotes(checkout: Checkout, home: Path) -> tuple[str, ...]:
    """Each remote after git's ``insteadOf`` and SSH's aliases, normalised and respelled.

    What can't be resolved, as without git, stays as it is written.
    """
    if not checkout.urls:
        return ()
    key = checkout.git_dir, checkout.urls, home
    with _resolving:
        if (kept := _kept.get(key)) and _versions(kept[0]) == kept[1]:
            return kept[2]
        files: list[Path] = []
        rewrites = _rewrites(checkout, home, files)
        resolved = tuple(_resolve(url, rewrites, home, files) for url in checkout.urls)
        if len(_kept) >= _MAX_KEPT:
            _kept.clear()
        files = list(dict.fromkeys(files))
        _kept[key] = files, _versions(files), resolved
        return resolved


@functools.lru_cache(_MAX_KEPT)
def respelled(remote: str) -> str:
    """A normalised remote in its provider's main spelling.

    ``normalise_remote`` can't learn these, since stored names and keys are made from its result.
    """
    for pattern, replacement in _RESPELLINGS:
        remote = re.sub(pattern, replacement, remote)
    return remote


def _resolve(url: str, rewrites: dict[str, str], home: Path, files: list[Path]) -> str:
    url = url.strip()
    if short := max(filter(url.startswith, rewrites), key=len, default=""):
        url = rewrites[short] + url.removeprefix(short)
    if match := _CODECOMMIT.fullmatch(url):
        if region := match[1] or _aws_region(match[2], home, files):
            url = f"https://git-codecommit.{region}.amazonaws.com/v1/repos/{match[3]}"
    elif address := ssh_address(url):
        host, read = ssh_config.host_name(address[0], home)
        files += read
        is_ipv6 = ":" in host and not host.startswith("[")
        url = f"ssh://{f'[{host}]' if is_ipv6 else host}/{address[1]}"
    return respelled(normalise_remote(url))


def _rewrites(checkout: Checkout, home: Path, files: list[Path]) -> dict[str, str]:
    """What each ``insteadOf`` prefix stands for. Git is asked only if a config may have one."""
    env = {name: value for name, value in os.environ.items() if name.startswith(_GIT_VARIABLES)}
    named = filter(None, map(env.get, ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")))
    xdg = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    configs = [checkout.common_dir / "config", home / ".gitconfig", xdg / "git/config"]
    files += [*configs, *map(Path, (*_SYSTEM_CONFIGS, *named))]
    if "GIT_CONFIG_COUNT" not in env and not any(map(_may_rewrite, files)):
        return {}
    try:
        listed = subprocess.run(
            ["git", f"--git-dir={checkout.git_dir}", "config", "--list", "--show-origin", "-z"],
            env=env | {"HOME": str(home)},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return {}
    rewrites: dict[str, str] = {}
    fields = listed.stdout.decode(errors="replace").split("\0")
    for source, setting in zip(fields[::2], fields[1::2], strict=False):
        files += [Path(source.removeprefix("file:"))] if source.startswith("file:") else []
        if match := re.fullmatch(r"url\.(.*)\.insteadof\n(.+)", setting):
            rewrites.setdefault(match[2], match[1])
    return rewrites


def _may_rewrite(config: Path) -> bool:
    with contextlib.suppress(OSError):
        return config.is_file() and bool(_MAY_REWRITE.search(config.read_bytes()))
    return False


def _aws_region(profile: str | None, home: Path, files: list[Path]) -> str:
    files.append(file := home / ".aws/config")
    config = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(configparser.Error, UnicodeError):
        config.read(file, "utf-8-sig")
    section = "default" if profile in (None, "default") else f"profile {profile}"
    return config.get(section, "region", fallback="")


def _versions(files: list[Path]) -> _Versions:
    def version(file: Path) -> tuple[int, int, int] | None:
        with contextlib.suppress(OSError):
            info = file.stat()
            return info.st_ino, info.st_size, info.st_ctime_ns
        return None

    return list(map(version, files))
