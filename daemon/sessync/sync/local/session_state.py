"""What this host remembers about a local session. It is frozen: a step returns the next state."""

from collections.abc import Mapping

import msgspec
from msgspec import field
from msgspec.structs import replace

from sessync.claude.files import LocalSession
from sessync.claude.summary import Summary, with_newest_labels
from sessync.remap.origin import Origin
from sessync.store.cards import CardState
from sessync.store.commit import ROOT, Header
from sessync.store.names import Lineage
from sessync.store.objects import Node
from sessync.store.writer import before_root
from sessync.sync.local.file_state import FileState


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    """The commit that a copy builds on, and the part of each local file that it holds."""

    lineage: Lineage
    tip: str = ROOT
    header: Header | None = None
    """The tip's, without its records and marks."""
    files: Mapping[str, FileState] = {}
    unloaded_bytes: int = field(default=0, name="unheard")
    """The transcript before this offset holds lines that the running CLI never loaded."""
    replaces: tuple[str, ...] = ()
    """Lost commits that the upload under way makes up for."""
    ends_mid_commit: bool = field(default=False, name="behind")
    """The transcript ends inside a later commit than the tip."""
    deleted: bool = False
    """The session was deleted from the store, and this copy hasn't gone on since."""
    unpacked_commits: int = field(default=0, name="loose")

    def at(self, node: Node | None, files: Mapping[str, FileState]) -> "Stored":
        """The same, on a commit that holds these files, or before any."""
        if node is None:
            return replace(self, tip=ROOT, header=None, files=files)
        header = replace(node.header, records=(), marks=b"")
        return replace(self, lineage=node.lineage, tip=node.id, header=header, files=files)


class Pulled(msgspec.Struct, frozen=True):
    """The state before the last fast-forward, which a CLI that started just then still has."""

    tip: str
    leaves: tuple[str, ...]
    size: int
    """Of the transcript after the fast-forward."""


class LastRestore(msgspec.Struct, frozen=True, omit_defaults=True):
    """How the last restore made the files differ from the tip's."""

    added: bytes = b""
    """Title and tag lines at the transcript's end."""
    absorbed: tuple[str, ...] = ()
    """The tips whose side files were united with this one's."""
    rules: tuple[tuple[str, str], ...] = ()
    pulled: Pulled | None = None
    pinned: bool = False
    """An old version that was asked for, and so is not fast-forwarded."""


class SessionState(msgspec.Struct, frozen=True, omit_defaults=True):
    folder: str
    id: str
    session: str
    """The id in the store. It differs from ``id`` for a sibling."""
    origin: Origin
    stored: Stored
    restored: LastRestore = LastRestore()
    card: CardState = CardState()
    ref: str = ""
    labels: Summary | None = None
    """A title or tag from an absorbed branch, for cards."""
    signature: int = 0
    """Of all the files, if they are wholly stored. Scans skip a session that still has it."""
    needs_compare: bool = field(default=False, name="suspect")
    """The files must be compared with the store before anything builds on them."""
    needs_verify: bool = field(default=False, name="unsettled")
    """Commits were made since the files and the chain were last checked in full."""
    wants_pull: bool = False
    generation: int = 0
    """How often the store had been made anew when this was read."""

    @property
    def local(self) -> LocalSession:
        return LocalSession(self.folder, self.id)

    @property
    def is_sibling(self) -> bool:
        return self.id != self.session

    @property
    def lineage(self) -> Lineage:
        return self.stored.lineage

    @property
    def tip(self) -> str:
        return self.stored.tip

    @property
    def header(self) -> Header | None:
        return self.stored.header

    @property
    def files(self) -> Mapping[str, FileState]:
        return self.stored.files

    @property
    def depth(self) -> int:
        return self.header.depth if self.header else 0

    @property
    def summary(self) -> Summary:
        return self.header.summary if self.header else Summary()

    @property
    def labelled(self) -> Summary:
        """Its summary, with the title and tag that were set last here or on an absorbed branch."""
        return with_newest_labels(self.summary, self.labels or Summary())

    @property
    def node(self) -> Node | None:
        return Node(self.tip, self.header, self.lineage) if self.header else None

    @property
    def base(self) -> Node:
        """What the next commit builds on, also if that is the first."""
        return self.node or before_root(self.session, self.lineage)

    def with_stored(self, **changes: object) -> "SessionState":
        return replace(self, stored=replace(self.stored, **changes))

    def with_restored(self, **changes: object) -> "SessionState":
        return replace(self, restored=replace(self.restored, **changes))
