"""What this host remembers about a local session, and how its files compare with that."""

import msgspec

from sessync.claude.files import LocalSession
from sessync.claude.summary import Summary
from sessync.remap.origin import Origin
from sessync.store.commit import ROOT, Header
from sessync.store.names import Lineage
from sessync.store.objects import Node
from sessync.sync.local.file_state import FileState


class Pulled(msgspec.Struct, frozen=True):
    """The state before the last fast-forward, which a CLI that started just then still has."""

    tip: str
    leaves: tuple[str, ...]
    size: int
    """Of the transcript after the fast-forward."""


class SessionState(msgspec.Struct, omit_defaults=True):
    folder: str
    id: str
    session: str
    """The id in the store. It differs from ``id`` for a sibling."""
    lineage: Lineage
    origin: Origin
    tip: str = ROOT
    header: Header | None = None
    """The tip's, without its records and marks."""
    files: dict[str, FileState] = {}
    signature: int = 0
    ref: str = ""
    added: bytes = b""
    """Title and tag lines that the last restore put at the transcript's end."""
    absorbed: tuple[str, ...] = ()
    """The tips whose side files the last restore united with this one's."""
    rules: tuple[tuple[str, str], ...] = ()
    """The remap rules of the last restore."""
    pulled: Pulled | None = None
    unheard: int = 0
    """The transcript before this offset holds lines that the running CLI never loaded."""
    replaces: tuple[str, ...] = ()
    """Lost commits that the upload under way makes up for."""
    suspect: bool = False
    """The files must be compared with the store before anything builds on them."""
    behind: bool = False
    """The transcript ends inside a later commit than the tip."""
    deleted: bool = False
    """The session was deleted from the store, and this copy hasn't gone on since."""
    pinned: bool = False
    """An old version that was asked for, and so is not fast-forwarded."""
    wants_pull: bool = False
    unsettled: bool = False
    """Commits were made since the files and the chain were last checked in full."""
    loose: int = 0
    labels: Summary | None = None
    """A title or tag from an absorbed branch, for cards."""
    card_owed: bool = False
    card_owed_at: float = 0
    card_at: float = 0
    card_objects: tuple[str, ...] = ()
    generation: int = 0
    """How often the store had been made anew when this was read."""

    @property
    def local(self) -> LocalSession:
        return LocalSession(self.folder, self.id)

    @property
    def is_sibling(self) -> bool:
        return self.id != self.session

    @property
    def depth(self) -> int:
        return self.header.depth if self.header else 0

    @property
    def summary(self) -> Summary:
        return self.header.summary if self.header else Summary()

    @property
    def node(self) -> Node | None:
        return Node(self.tip, self.header, self.lineage) if self.header else None

    def copy(self) -> "SessionState":
        return msgspec.structs.replace(self, files=dict(self.files))

    def reset_to(self, earlier: "SessionState") -> None:
        for name, value in msgspec.structs.asdict(earlier.copy()).items():
            setattr(self, name, value)

    def move_to(self, node: Node | None) -> None:
        self.tip, self.header = ROOT, None
        if node:
            self.tip, self.lineage = node.id, node.lineage
            self.header = msgspec.structs.replace(node.header, records=(), marks=b"")
