"""A page of the list of sessions, and the projects and hosts to filter it by."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sessync.remap.origin import Origin
from sessync.store.catalog import Card
from sessync.store.names import is_from_files

PAGE_SESSIONS = 30
COUNTED_SESSIONS = 300
"""The filters are drawn from this many of the newest, so a large store opens as fast as a small."""


@dataclass(frozen=True, slots=True)
class Filters:
    project: str = ""
    host: str = ""
    search: str = ""

    def match(self, card: Card) -> bool:
        summary, project = card.summary, project_of(card.origin)
        texts = summary.title, summary.auto_title, summary.first_prompt, summary.tag
        haystack = "\n".join([*texts, card.id, card.ref, project]).casefold()
        return (
            self.project in ("", project)
            and self.host.casefold() in ("", card.origin.host.casefold())
            and all(word in haystack for word in self.search.casefold().split())
        )


@dataclass(frozen=True, slots=True)
class SessionPage:
    cards: list[Card]
    has_more: bool
    projects: list[tuple[str, int]]
    hosts: list[tuple[str, int]]
    counted: int
    counts_all: bool


def page_of(cards: Iterator[Card], filters: Filters, page: int) -> SessionPage:
    newest = list(itertools.islice(cards, COUNTED_SESSIONS))
    start = (page - 1) * PAGE_SESSIONS
    matching = filter(filters.match, itertools.chain(newest, cards))
    found = list(itertools.islice(matching, start, start + PAGE_SESSIONS + 1))
    return SessionPage(
        cards=found[:PAGE_SESSIONS],
        has_more=len(found) > PAGE_SESSIONS,
        projects=Counter(project_of(card.origin) for card in newest).most_common(),
        hosts=Counter(card.origin.host for card in newest).most_common(),
        counted=len(newest),
        counts_all=len(newest) < COUNTED_SESSIONS,
    )


def project_of(origin: Origin) -> str:
    """A name that a project's checkouts on different hosts share."""
    if origin.remotes:
        return "/".join([origin.remotes[0], *origin.subdir])
    parts = origin.home_relative
    return origin.cwd or origin.folder if parts is None else "/".join(["~", *parts])


def last_name(project: str) -> str:
    return re.split(r"[/\\]", project.rstrip("/\\"))[-1] or project


def name_of(card: Card) -> str:
    """What finds this card's session, even where another project key has one of the same id."""
    return f"{card.id}@{card.scope}" if not is_from_files(card.scope) else card.id
