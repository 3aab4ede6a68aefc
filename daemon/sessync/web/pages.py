"""From a request's query to a page's text. Everything here blocks."""

import functools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import date
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from sessync.backends.connect import location
from sessync.claude.conversation import Conversation, Extent
from sessync.errors import NoSuchSessionError, UsageError
from sessync.ops.view import Subagent, info_of
from sessync.store.cards import card_for
from sessync.store.history import SHORT_ID
from sessync.sync.find import moment_of
from sessync.sync.local.host import Host
from sessync.text import age, counted, plain
from sessync.web import conversation_page, drawing, session_list
from sessync.web.store_view import Session, StoreView

Query = Mapping[str, str]

_HUES = 6
_MAX_DIGITS = 9


class Pages:
    """``flags`` go into the commands that a page offers, so that they mean the same store."""

    def __init__(self, host: Host, token: str, flags: Sequence[str]) -> None:
        self._store, self._token, self._flags = StoreView(host), token, flags
        self._hues: dict[str, int] = {}
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__ or ""),
            autoescape=True,
            finalize=_readable,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals.update(
            url=self._url, token=token, store=location(host.settings), short=SHORT_ID
        )
        self._templates.filters.update(
            age=lambda epoch_ms: age(epoch_ms / 1000),
            counted=counted,
            hue=self._hue,
            last_name=session_list.last_name,
            name=session_list.name_of,
            project=session_list.project_of,
            spans=conversation_page.spans,
            when=_when,
        )

    def sessions(self, query: Query) -> str:
        filters = session_list.Filters(
            *(query.get(name, "") for name in ("project", "host", "search"))
        )
        page = _number(query, "page")
        return self._render(
            "sessions.html",
            found=session_list.page_of(self._store.cards(), filters, page),
            filters=filters,
            page=page,
            link=functools.partial(self._url, "/", **asdict(filters)),
        )

    def session(self, query: Query) -> str:
        session, agent, conversation = self._open(query)
        tip = session.branch.tip
        name = session_list.name_of(card_for(tip))
        # Links name the version, so a session that grows meanwhile isn't fetched for each page.
        view = {"at": tip.id, "agent": agent and agent.id, "earlier": query.get("earlier")}
        return self._render(
            "session.html",
            session=session,
            info=info_of(session.branch, session.checkout),
            tip=tip,
            name=name,
            agent=agent,
            agents={one.call_id: one for one in session.checkout.subagents if one.call_id},
            conversation=conversation,
            page=conversation_page.page_of(conversation, _number(query, "page")),
            drawing=drawing.draw(session.rows),
            command=self._resume_command(session, name),
            link=functools.partial(self._url, "/session", id=name, **view),
            text_link=functools.partial(self._url, "/text", id=name, **view),
        )

    def text(self, query: Query) -> str:
        """All of one message, for where a page shows only its start."""
        session, _, conversation = self._open(query)
        number = _number(query, "message")
        for message in conversation.messages(range(number - 1, number)):
            return plain("\n\n".join(part.text for part in message.parts), lines=True)
        version = session.branch.tip.id[:SHORT_ID]
        raise NoSuchSessionError(f"Version {version} has no message {number}.")

    def problem(self, heading: str, message: str, advice: str) -> str:
        return self._render("problem.html", heading=heading, message=message, advice=advice)

    def _open(self, query: Query) -> tuple[Session, Subagent | None, Conversation]:
        session = self._store.session(query.get("id", ""), query.get("at"))
        agent = session.checkout.find_agent(query["agent"]) if query.get("agent") else None
        return (
            session,
            agent,
            session.checkout.conversation(
                agent, Extent.EARLIER if "earlier" in query else Extent.RESUMED
            ),
        )

    def _resume_command(self, session: Session, name: str) -> str:
        is_whole = session.is_usual and not session.tree.problems
        version = [] if is_whole else ["--at", session.branch.tip.id[:SHORT_ID]]
        if name.startswith("-"):
            return shlex.join(["sessync", "restore", *version, *self._flags, "--", name])
        verb = "resume" if is_whole else "restore"
        return shlex.join(["sessync", verb, name, *version, *self._flags])

    def _render(self, template: str, **values: object) -> str:
        return self._templates.get_template(template).render(values)

    def _url(self, path: str, **query: object) -> str:
        given = {name: value for name, value in query.items() if value}
        return f"{path}?{urlencode({**given, 'token': self._token}, errors='replace')}"

    def _hue(self, host: str) -> str:
        """In order of appearance, since hashes would give two of a few hosts one colour."""
        return f"hue-{self._hues.setdefault(host, len(self._hues) % _HUES)}"


def _number(query: Query, name: str) -> int:
    text = query.get(name, "1")
    if not (text.isdecimal() and len(text) <= _MAX_DIGITS and int(text)):
        raise UsageError(f"The {name} in this address must be a number from 1 up.")
    return int(text)


def _readable(value: object) -> object:
    """Applied to all that a template prints, before it is escaped."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return plain(str(value), lines=True) if is_text else value


def _when(epoch_ms: int) -> str:
    moment = moment_of(epoch_ms).astimezone()
    year = "" if moment.year == date.today().year else f" {moment.year}"  # noqa: DTZ011
    return f"{moment.day} {moment:%b}{year}, {moment:%H:%M}"
