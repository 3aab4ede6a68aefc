"""Facts about a git checkout, read from its files: a sidecar has no git, and a spawn is slow."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

_SECTION = re.compile(r'\s*\[(?:remote\s+"(.+?)"|[^\]]*)\]', re.IGNORECASE)
_URL_SETTING = re.compile(r'\s*url\s*=\s*(?:"([^"]*)"|([^#;]*))', re.IGNORECASE)
_URL = re.compile(r"[\w+.:-]+://(?:.*@)?(\[.*?\]|[^/:]*)(?::\d*)?([^?#]*).*")
_SCP_LIKE = re.compile(r"(?:[^/]*@)?(\[.*?\]|[^/:]{2,}):(?:.*@)?(.*)")
# Providers whose SSH and HTTPS addresses differ by more than the scheme.
_RESPELLINGS = (
    (r"^(?:alt)?ssh\.(github\.com|gitlab\.com|bitbucket\.org)/", r"\1/"),
    (r"^ssh\.dev\.azure\.com/v3/(.+)/([^/]+)$", r"dev.azure.com/\1/_git/\2"),
    (r"^([^/]+)/scm/([^/]+/[^/]+)$", r"\1/\2"),  # Bitbucket Data Center
)
_MAX_REMOTES = 4
_BORROWED_REMOTES = ("upstream", "template")
_CHECKOUT_DEPTH = 3


@dataclass(frozen=True, slots=True)
class Checkout:
    top: Path
    main_root: Path
    """The top of the main checkout, which differs in a linked worktree."""
    remotes: tuple[str, ...]
    """Normalised, with ``origin`` first."""
    branch: str
    head: str
    urls: tuple[str, ...] = field(repr=False)
    """The remotes as they are written, which may be with credentials."""
    lacks_origin: bool
    """Its first remote is named as another project's is, such as ``upstream``."""
    git_dir: Path
    common_dir: Path
    """What a repository's worktrees share."""
    stamp: str
    """Tells this clone from all others, and stays the same when it is moved on its disk."""


def find_checkout(directory: str | Path) -> Checkout | None:
    """The checkout that holds an existing directory."""
    start = Path(directory)
    try:
        if start.is_absolute() and start.is_dir():
            for top in (start, *start.parents):
                if (top / ".git").exists():
                    return _read_checkout(top)
    except OSError:
        pass
    return None


def repositories_below(folder: Path, depth: int = _CHECKOUT_DEPTH) -> Iterator[Path]:
    """The checkouts in a folder, down to so many levels. None is searched for further ones."""
    for child in folder.glob("[!.]*/") if depth else ():
        if os.path.exists(child / ".git"):
            yield child
        else:
            yield from repositories_below(child, depth - 1)


def worktrees_of(common_dir: Path) -> list[Path]:
    """The linked worktrees that a repository lists. They may have been removed by hand."""
    with contextlib.suppress(OSError):
        links = sorted(common_dir.glob("worktrees/*/gitdir"))
        return [Path(os.path.realpath(link.parent / _text(link))).parent for link in links]
    return []


def memory_root(checkout: Checkout) -> Path:
    """The folder that Claude Code names a checkout's memory for.

    A linked worktree has its main checkout's, or its bare repository's. One that its repository
    doesn't link back to, as after a move or in a container, has its own. Symlinks stay unresolved.
    """
    top = checkout.top
    if checkout.git_dir.parent != checkout.common_dir / "worktrees":
        return top
    with contextlib.suppress(OSError):
        own = top / _text(top / ".git").removeprefix("gitdir:").strip()
        if os.path.realpath(own / _text(own / "gitdir")) == os.path.realpath(top / ".git"):
            common = Path(os.path.normpath(own / _text(own / "commondir")))
            return common.parent if common.name == ".git" else common
    return top


def ssh_address(url: str) -> tuple[str, str] | None:
    """The host and path of a remote that git would reach through SSH."""
    url = url.strip()
    if match := _URL.fullmatch(url):
        match = match if "ssh" in url.partition("://")[0].lower().split("+") else None
    else:
        match = _SCP_LIKE.fullmatch(url)
    return (match[1], match[2].strip("/")) if match else None


def normalise_remote(url: str) -> str:
    """Drop the scheme, credentials, port and ``.git``, so SSH and HTTPS spellings are equal."""
    url = url.strip()
    if match := _URL.fullmatch(url) or _SCP_LIKE.fullmatch(url):
        url = f"{match[1]}/{match[2].strip('/')}"
        url = url.lower() if match[1] else url
        for pattern, replacement in _RESPELLINGS:
            url = re.sub(pattern, replacement, url)
    return url.rstrip("/").removesuffix(".git").rstrip("/")


def _read_checkout(top: Path) -> Checkout:
    own = top / ".git"
    if own.is_file():
        own = (top / _text(own).removeprefix("gitdir:").strip()).resolve()
    common = (own / _text(own / "commondir")).resolve()
    head, branch = _text(own / "HEAD"), ""
    if head.startswith("ref:"):
        ref = head.removeprefix("ref:").strip()
        branch = ref.removeprefix("refs/heads/").removeprefix(".invalid")  # reftable's stand-in
        head = _text(common / ref) or _packed(common, ref)
    main_root = common.parent if common.name == ".git" and common != own.resolve() else top
    urls = _urls(_text(common / "config"), main_root)
    remotes: dict[str, str] = {}
    for url in urls.values():
        if (remote := normalise_remote(url)) and len(remotes) < _MAX_REMOTES:
            remotes.setdefault(remote, url)
    return Checkout(
        top,
        main_root,
        tuple(remotes),
        branch,
        head,
        urls=tuple(remotes.values()),
        lacks_origin=next(iter(urls), None) in _BORROWED_REMOTES,
        git_dir=own,
        common_dir=common,
        stamp=_stamp(common),
    )


def _stamp(common_dir: Path) -> str:
    """Git writes ``description`` once. An inode alone won't do: the next clone may reuse it."""
    with contextlib.suppress(OSError):
        info = (common_dir / "description").stat()
        return hashlib.sha256(f"{info.st_ino} {info.st_mtime_ns}".encode()).hexdigest()[:16]
    return ""


def _urls(config: str, root: Path) -> dict[str, str]:
    """Each remote's first URL by its name, with ``origin`` first."""
    urls: dict[str, str] = {}
    remote = None
    for line in config.splitlines():
        if section := _SECTION.match(line):
            remote = section[1]
        elif remote and (setting := _URL_SETTING.match(line)):
            url = setting[1] or setting[2] or ""
            # Unresolved, `../upstream` would make one project of all that use the name.
            urls.setdefault(remote, os.path.normpath(root / url) if url.startswith(".") else url)
    return {name: urls[name] for name in sorted(urls, key=lambda name: (name != "origin", name))}


def _packed(git_dir: Path, ref: str) -> str:
    match = re.search(rf"^(\w+) {re.escape(ref)}$", _text(git_dir / "packed-refs"), re.MULTILINE)
    return match[1] if match else ""


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace").strip() if path.is_file() else ""
