"""A transcript's messages, numbered, and read from the file as they are asked for."""

import enum
from collections.abc import Iterator

from msgspec.structs import replace

from sessync.claude.messages import Message, Standing, fields_of, read_message
from sessync.claude.outline import Link, Outline


class Extent(enum.StrEnum):
    """How much of a transcript a conversation holds. Each takes in the one before."""

    RESUMED = "resumed"
    """What Claude Code would resume."""
    EARLIER = "earlier"
    """Also what compactions replaced."""
    ALL = "all"
    """Every message, in the order written."""


class Conversation:
    """The outline's file must stay as it is."""

    def __init__(self, outline: Outline, extent: Extent = Extent.RESUMED) -> None:
        self.extent, self.bad_lines, self._path = extent, outline.bad_lines, outline.path
        self._links = {
            Extent.RESUMED: outline.resumed,
            Extent.EARLIER: outline.with_earlier,
            Extent.ALL: outline.written,
        }[extent]
        self._standings = dict.fromkeys(outline.with_earlier, Standing.COMPACTED)
        self._standings |= dict.fromkeys(outline.resumed, Standing.RESUMED)
        self.has_earlier = len(self._links) < len(outline.with_earlier)
        """Whether the file still holds what a compaction replaced, and this leaves it out."""
        self.rewound = 0 if extent is Extent.ALL else len(outline.written) - len(self._standings)
        """How many messages on other branches of the transcript this leaves out."""

    def __len__(self) -> int:
        return len(self._links)

    def is_result(self, offset: int) -> bool:
        return offset < len(self) and self._links[offset].is_result

    def typed_offsets(self) -> list[int]:
        """Of the messages that may be prompts, being neither the model's nor a tool's."""
        return [n for n, link in enumerate(self._links) if not (link.is_reply or link.is_result)]

    def offsets_of(self, uuid: str) -> list[int]:
        """Of the message with this uuid, or else of all whose uuids start so."""
        wanted = uuid.strip().lower()
        uuids = [link.uuid.lower() for link in self._links]
        if wanted in uuids:
            return [uuids.index(wanted)]
        return [offset for offset, own in enumerate(uuids) if own.startswith(wanted)]

    def records(self, window: range) -> Iterator[bytes]:
        return (record for _, record in self._read(window))

    def messages(self, window: range | None = None) -> Iterator[Message]:
        window = range(len(self)) if window is None else window
        for number, (link, record) in enumerate(self._read(window), window.start + 1):
            message = read_message(fields_of(record) or {}, number, link.line)
            yield replace(message, standing=self._standings.get(link, Standing.REWOUND))

    def _read(self, window: range) -> Iterator[tuple[Link, bytes]]:
        if self._path:
            with self._path.open("rb") as file:
                for link in self._links[window.start : window.stop]:
                    file.seek(link.offset)
                    yield link, file.read(link.size)
