"""What a check has found."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Report:
    sessions: int = 0
    objects: int = 0
    damage: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What is no damage: odd lines that a host wrote, and what a newer version stored."""
