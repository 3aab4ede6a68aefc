"""File times that keep restored sessions clear of Claude Code's sweep of old files."""

import contextlib
from pathlib import Path

from sessync.claude.entries import load

_DEFAULT_DAYS = 30


def safe_mtime(period_days: float, activity: float, now: float) -> float:
    """The last activity, raised to within half the sweep's period. Order is kept."""
    quarter = period_days * 86400 / 4
    age = max(0.0, now - activity)
    return now - (age if age <= quarter else quarter * (2 - quarter / age))


def sweep_days(claude_dir: Path) -> float:
    """The age at which Claude Code removes a session's files."""
    with contextlib.suppress(OSError):
        days = (load((claude_dir / "settings.json").read_bytes()) or {}).get("cleanupPeriodDays")
        if isinstance(days, int | float) and days > 0:
            return days
    return _DEFAULT_DAYS
