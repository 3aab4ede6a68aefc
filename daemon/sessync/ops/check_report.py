"""What a check has found."""

import msgspec


class Report(msgspec.Struct):
    sessions: int = 0
    objects: int = 0
    damage: list[str] = msgspec.field(default_factory=list)
    repaired: list[str] = msgspec.field(default_factory=list)
    notes: list[str] = msgspec.field(default_factory=list)
    """What is no damage: odd lines that a host wrote, and what a newer version stored."""
