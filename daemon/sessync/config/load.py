"""Merge flags, variables, the config file and defaults."""

import os
import platform
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sessync.config import values
from sessync.errors import UsageError
from sessync.settings import Settings

_T = TypeVar("_T")
_Flag = str | os.PathLike[str] | None


def load_settings(
    *,
    store: _Flag = None,
    claude_dir: _Flag = None,
    config: _Flag = None,
    key_file: _Flag = None,
    endpoint: str | None = None,
    region: str | None = None,
    profile: str | None = None,
    agent_claude_dir: _Flag = None,
    env: Mapping[str, str] = os.environ,
    config_may_be_missing: bool = False,
) -> Settings:
    """Take flags' values, or None where one wasn't given. Bad input is a ``UsageError``.

    A config file that is named must exist, unless the caller is about to create it.
    """
    home = Path(os.path.abspath(env.get("HOME") or Path.home()))
    paths = values.Paths(home)
    flags = {
        "--store": store,
        "--claude-dir": claude_dir,
        "--config": config,
        "--key-file": key_file,
        "--endpoint": endpoint,
        "--region": region,
        "--profile": profile,
        "--agent-claude-dir": agent_claude_dir,
    }
    given = _Given({**env, **{flag: os.fspath(v) for flag, v in flags.items() if v is not None}})

    config_dir = named_folder(env, "XDG_CONFIG_HOME", home / ".config") / "sessync"
    named_config = given.first(paths.local, "--config", "SESSYNC_CONFIG")
    config_file = named_config or config_dir / "config.yaml"
    required = named_config is not None and not config_may_be_missing

    chosen: dict[str, Any] = {
        "claude_dir": home / ".claude",
        "state_dir": named_folder(env, "XDG_STATE_HOME", home / ".local/state") / "sessync",
        "data_dir": named_folder(env, "XDG_DATA_HOME", home / ".local/share") / "sessync",
        "keys_dir": config_dir / "keys",
        "host": platform.node() or "unknown",
        **_from_file(config_file, home, required=required),
        **_general(given, paths),
    }
    if "store" not in chosen:
        if given.first(values.boolean, "SESSYNC_REQUIRE_STORE"):
            raise UsageError(
                "No store is set, and the default directory would not last here. "
                "Set SESSYNC_STORE or --store to s3://bucket/prefix or a mounted directory."
            )
        default = chosen["data_dir"] / "store"
        chosen |= {"store": str(default), "store_is_default": True}
    if chosen["store"].startswith("s3://"):  # Else AWS_* variables are other programs' business.
        chosen |= _aws(given)
    if "kms_key_id" in chosen and chosen.setdefault("sse", "aws:kms") == "AES256":
        raise UsageError(f"{config_file}: `kms_key_id` needs `sse: aws:kms`, not AES256.")
    # Claude Code heeds this only with CLAUDE_CONFIG_DIR, which any other config dir implies.
    if "CLAUDE_CONFIG_DIR" in env or chosen["claude_dir"] != home / ".claude":
        chosen["project_dir_name"] = given.first(values.folder_name, "CLAUDE_CODE_PROJECT_DIR_NAME")

    settings = Settings(home=home, config_file=config_file, **chosen)
    _check_store_is_apart(settings)
    return settings


class _Given(msgspec.Struct, frozen=True):
    """The text of flags and variables, by name."""

    texts: Mapping[str, str]

    def first(self, parse: Callable[[str], _T], *names: str) -> _T | None:
        """Parse the first that is set. An empty one is an error even when another beats it."""
        parsed = None
        for name in filter(self.texts.__contains__, names):
            try:
                text = values.clean(self.texts[name])
                if parsed is None:
                    parsed = parse(text)
            except ValueError as error:
                raise UsageError(f"{name} {error}.") from None
        return parsed


def _general(given: _Given, paths: values.Paths) -> dict[str, Any]:
    found = _without_unset(
        store=given.first(paths.store, "--store", "SESSYNC_STORE"),
        claude_dir=given.first(paths.local, "--claude-dir", "CLAUDE_CONFIG_DIR"),
        agent_claude_dir=given.first(
            paths.foreign, "--agent-claude-dir", "SESSYNC_AGENT_CLAUDE_DIR"
        ),
        key_file=given.first(paths.local, "--key-file", "SESSYNC_KEY_FILE"),
        host=given.first(str, "SESSYNC_HOST"),
        poll_seconds=given.first(values.seconds, "SESSYNC_POLL_SECONDS"),
        code=given.first(values.boolean, "SESSYNC_CODE"),
    )
    key = given.first(str, "SESSYNC_KEY")
    if key and "--key-file" not in given.texts:
        found |= {"key": key, "key_file": None}
    return found


def _aws(given: _Given) -> dict[str, Any]:
    return _without_unset(
        endpoint=given.first(
            values.endpoint, "--endpoint", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"
        ),
        region=given.first(values.region, "--region", "AWS_REGION", "AWS_DEFAULT_REGION"),
        profile=given.first(str, "--profile", "AWS_PROFILE"),
    )


def _without_unset(**found: object) -> dict[str, Any]:
    return {name: value for name, value in found.items() if value is not None}


def _from_file(path: Path, home: Path, *, required: bool) -> dict[str, Any]:
    if os.path.lexists(path):
        from sessync.config.file import read_file

        return read_file(path, home)
    if required:
        raise UsageError(f"There is no config file at {path}. Check --config or SESSYNC_CONFIG.")
    if path.suffix == ".yaml" and os.path.lexists(misnamed := path.with_suffix(".yml")):
        raise UsageError(f"{misnamed} would be ignored. Rename it to {path.name}.")
    return {}


def named_folder(env: Mapping[str, str], variable: str, default: Path) -> Path:
    """The XDG specification says to ignore a value that is empty or relative."""
    return Path(env[variable]) if os.path.isabs(env.get(variable, "")) else default


def _check_store_is_apart(settings: Settings) -> None:
    if settings.store.startswith("s3://"):
        return
    projects = settings.claude_dir / "projects"
    if Path(os.path.realpath(settings.store)).is_relative_to(os.path.realpath(projects)):
        raise UsageError(
            f"The store {settings.store} is inside {projects}, which sessync mirrors and "
            "Claude Code sweeps. Choose a directory outside it with --store."
        )
