"""Which strings in a session's files are paths to remap."""

import enum
import re


class Role(enum.Enum):
    """What the CLI does with a path."""

    PLAIN = enum.auto()
    REWOUND = enum.auto()
    """Rewind writes or deletes a file there."""
    WORKTREE = enum.auto()
    """A resumed session enters it."""


class Step(enum.Enum):
    """A step into an object whose keys are data, such as file names."""

    ANY_KEY = enum.auto()
    THE_KEY_ITSELF = enum.auto()


Field = tuple[str | Step, ...]
"""The keys that lead to a string."""

# Every field that is rewritten in a transcript. The model sees none of them.
FIELDS: dict[Field, Role] = {
    ("cwd",): Role.PLAIN,
    ("relocatedCwd",): Role.PLAIN,
    ("trackingPath",): Role.REWOUND,
    ("backup", "realParentDir"): Role.REWOUND,
    ("snapshot", "trackedFileBackups", Step.THE_KEY_ITSELF): Role.REWOUND,
    ("snapshot", "trackedFileBackups", Step.ANY_KEY, "realParentDir"): Role.REWOUND,
    ("worktreeSession", "originalCwd"): Role.PLAIN,
    ("worktreeSession", "preEnterOriginalCwd"): Role.PLAIN,
    ("worktreeSession", "worktreePath"): Role.WORKTREE,
    ("worktreeSession", "extensionRoot"): Role.PLAIN,
    ("toolUseResult", "persistedOutputPath"): Role.PLAIN,
}
# In a subagent's .meta.json, the top-level keys that hold a path.
META_KEYS = re.compile(r"cwd|\w+(Path|Cwd|Dir|Root)")

DEPTH = max(map(len, FIELDS))

Layout = dict[str | Step, "Role | Layout"]
"""For each key of an object that matters, the role of its string or the layout of its object."""


def transcript_role(field: Field) -> Role | None:
    if len(field) == DEPTH:
        field = (*field[:2], Step.ANY_KEY, field[3])
    return FIELDS.get(field)


def meta_role(field: Field) -> Role | None:
    is_path = len(field) == 1 and isinstance(field[0], str) and META_KEYS.fullmatch(field[0])
    return Role.PLAIN if is_path else None


def layout_of(fields: dict[Field, Role]) -> Layout:
    """The same table as a tree."""
    layout: Layout = {}
    for (key, *rest), role in fields.items():
        inside = {field[1:]: inner for field, inner in fields.items() if field[0] == key}
        layout[key] = layout_of(inside) if rest else role
    return layout
