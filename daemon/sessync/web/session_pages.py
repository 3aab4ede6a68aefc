"""A session's page, and the texts and images that it links to. Everything here blocks."""

import base64
import functools
import shlex
from collections.abc import Iterator, Sequence

import msgspec

from sessync.claude.conversation import Conversation, Extent
from sessync.claude.messages import Message, Saved
from sessync.claude.summary import with_newest_labels, with_opening
from sessync.errors import NoSuchSessionError
from sessync.fulltext.search import session_name
from sessync.ops.view import Subagent
from sessync.store.cards import card_for
from sessync.store.history import SHORT_ID
from sessync.sync.local.host import Host
from sessync.system.files import CHUNK_BYTES
from sessync.text import plain
from sessync.web import conversation_page, drawing
from sessync.web.site import Query, Site, number_in
from sessync.web.store_view import Session, StoreView

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Those that the model takes. SVG, which may hold a script, is not among them."""
_EXTENTS = {"all": Extent.ALL, "earlier": Extent.EARLIER}


class Download(msgspec.Struct, frozen=True):
    content_type: str
    chunks: Iterator[bytes]


class SessionPages:
    """``flags`` go into the commands that a page offers, so that they mean the same store."""

    def __init__(self, host: Host, site: Site, flags: Sequence[str]) -> None:
        self._store, self._site, self._flags = StoreView(host), site, flags

    def session(self, query: Query) -> str:
        session, agent, conversation = self._open(query)
        target = None
        if uuid := query.get("uuid"):
            conversation, target = session.checkout.find_message(uuid, agent, conversation.extent)
        page = conversation_page.page_of(conversation, number_in(query, "page"), target)
        tip, sides = session.branch.tip, session.tree.conversations
        name = session_name(card_for(tip))
        own = with_opening(session.branch.labelled, session.checkout.transcript)
        place = {"id": name, "at": not session.is_usual and tip.id, "agent": agent and agent.id}
        extent = {flag: int(conversation.extent is one) for flag, one in _EXTENTS.items()}
        # Links name what was fetched, so a session that grows meanwhile isn't fetched for each.
        state = {**place, **extent, "seen": session.is_usual and session.fetched}
        return self._site.render(
            "session.html",
            session=session,
            summary=functools.reduce(with_newest_labels, (side.labelled for side in sides), own),
            tip=tip,
            name=name,
            agent=agent,
            conversation=conversation,
            page=page,
            prompts=conversation_page.prompts_around(conversation, page),
            drawing=drawing.draw(session.rows),
            command=self._resume_command(session, name),
            is_side=any(side is session.branch for side in sides),
            find=query.get("find", ""),
            state=state,
            link=functools.partial(self._site.url, "/session", **state),
            part_link=lambda path, **more: self._site.url(path, **(state | more)),
            permalink=lambda uuid: self._site.url("/session", **place, uuid=uuid) + "#target",
            image_types=IMAGE_TYPES,
            relative=functools.partial(_relative, session),
        )

    def text(self, query: Query) -> str:
        """All of one message, for where a page shows only its start."""
        parts = self._message(query).parts
        return plain("\n\n".join(part.text for part in parts), lines=True)

    def image(self, query: Query) -> Download:
        parts = self._message(query).parts[number_in(query, "part") - 1 :][:1]
        images = [image for part in parts for image in part.images]
        for image in images[number_in(query, "image") - 1 :][:1]:
            try:
                data = base64.b64decode(image.base64)
            except ValueError:
                break
            if image.media_type in IMAGE_TYPES:
                return Download(image.media_type, iter([data]))
        raise NoSuchSessionError("This message has no such image that can be shown.")

    def saved(self, query: Query) -> Download:
        """All of a tool's output. A session that was copied from another cites that one's."""
        saved = Saved(query.get("session", ""), query.get("name", ""))
        session = self._open(query)[0]
        if not session.checkout.saved(saved) and saved.session != session.branch.tip.header.session:
            session = self._store.session(saved.session, None)
        if not (path := session.checkout.saved(saved)):
            raise NoSuchSessionError(
                "This output is not in the store. Claude Code removes saved output after 30 days, "
                "and the SDK's adapter never gets it."
            )
        file = path.open("rb")

        def chunks() -> Iterator[bytes]:
            with file:
                yield from iter(functools.partial(file.read, CHUNK_BYTES), b"")

        return Download("text/plain; charset=utf-8", chunks())

    def _open(self, query: Query) -> tuple[Session, Subagent | None, Conversation]:
        session = self._store.session(query.get("id", ""), query.get("at"), query.get("seen", ""))
        agent = session.checkout.find_agent(query["agent"]) if query.get("agent") else None
        extent = next((one for flag, one in _EXTENTS.items() if flag in query), Extent.RESUMED)
        return session, agent, session.checkout.conversation(agent, extent)

    def _message(self, query: Query) -> Message:
        session, _, conversation = self._open(query)
        number = number_in(query, "message")
        for message in conversation.messages(range(number - 1, number)):
            return message
        version = session.branch.tip.id[:SHORT_ID]
        raise NoSuchSessionError(f"Version {version} has no message {number}.")

    def _resume_command(self, session: Session, name: str) -> str:
        """A version that this host doesn't hold has to be restored first, which says what next."""
        held = session.local_ids.get(session.branch.tip.id, [])
        is_ready = (session.is_usual or held) and not session.tree.problems
        name = held[0] if is_ready and not session.is_usual else name
        version = [] if is_ready else ["--at", session.branch.tip.id[:SHORT_ID]]
        if name.startswith("-"):
            return shlex.join(["sessync", "restore", *version, *self._flags, "--", name])
        verb = "resume" if is_ready else "restore"
        return shlex.join(["sessync", verb, name, *version, *self._flags])


def _relative(session: Session, gist: str) -> str:
    """A file's path from the project's directory, on whichever host that was."""
    for row in session.rows:
        if (cwd := row.last.header.origin.cwd) and gist.startswith((f"{cwd}/", f"{cwd}\\")):
            return gist[len(cwd) + 1 :]
    return gist
