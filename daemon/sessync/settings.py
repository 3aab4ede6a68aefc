"""The resolved settings of one run. ``sessync.config`` builds them."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    store: str
    """``s3://bucket/prefix`` with no trailing slash, or an absolute directory."""
    home: Path
    claude_dir: Path
    state_dir: Path
    """Holds one folder of state for each pair of config dir and store."""
    config_file: Path
    """Where the config is, or would be."""
    keys_dir: Path
    host: str
    store_is_default: bool = False
    agent_claude_dir: str | None = None
    """The config dir as Claude Code sees it, where a sidecar sees it at another path."""
    project_dir_name: str | None = None
    """``CLAUDE_CODE_PROJECT_DIR_NAME``, where Claude Code would heed it."""
    endpoint: str | None = None
    region: str | None = None
    profile: str | None = None
    may_prompt: bool = True
    """Whether getting credentials may wait for a person. In a daemon it may not."""
    sse: str | None = None
    kms_key_id: str | None = None
    key: str | None = field(default=None, repr=False)
    key_file: Path | None = None
    remap: tuple[tuple[str, str], ...] = ()
    """Pairs of a path on another host and its place here."""
    checkouts: tuple[Path, ...] = ()
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    follow: bool = True
    follow_days: float = 14
    poll_seconds: float | None = None
    """``None`` leaves the pace to the daemon, which slows down when all hosts are quiet."""
    fetch_seconds: float = 8
    """How long the shell function keeps Claude Code waiting."""
    data_dir: Path | None = None
    """Holds what is no cache. Without one, it is the usual folder under ``home``."""
    code: bool = False
    """Whether checkouts' code is saved. Applying needs no setting."""
    code_apply: str = "ask"
    """``ask``, ``always`` or ``never``, for ``resume`` and the shell function."""
    code_secrets: tuple[str, ...] = ()
    code_max_file_mb: float = 50
    code_max_snapshot_mb: float = 200
    catch_up: bool = True
    """Whether a stale window's prompt is held while it catches up, or only gets a warning."""
