"""All stored sessions as the page lists them, and the projects, hosts and tags to filter by."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from sessync.fulltext.search import session_name
from sessync.store import lookup
from sessync.store.catalog import Card
from sessync.sync.local.catalog_cache import CatalogCache
from sessync.sync.local.host import Host
from sessync.web.projects import Project, last_names, projects_of

PAGE_SESSIONS = 30


class Listed(msgspec.Struct, frozen=True):
    card: Card
    project: Project
    hosts: list[str]
    """All that left a card, the latest first."""
    found: lookup.Found

    @property
    def name(self) -> str:
        return session_name(self.card)


class Filters(msgspec.Struct, frozen=True):
    project: str = ""
    host: str = ""
    tag: str = ""
    empty: str = ""
    """Set to include the sessions that hold no conversation."""

    def match(self, one: Listed) -> bool:
        return (
            (not self.project or one.project.is_named(self.project))
            and self.host.casefold() in ("", *map(str.casefold, one.hosts))
            and self.tag.casefold() in ("", one.card.summary.tag.casefold())
        )

    def shows(self, one: Listed) -> bool:
        return bool(self.empty or one.card.summary.messages)


class Choice(msgspec.Struct, frozen=True):
    """A value that a filter can take."""

    value: str
    label: str
    count: int
    is_chosen: bool


class Library:
    """The store's sessions at one moment, by last activity."""

    def __init__(self, host: Host) -> None:
        self._cache = CatalogCache(host)
        sessions = self._cache.sessions()
        names = [name for found in sessions for name in found]
        read = dict(zip(names, self._cache.read_many(names), strict=True))
        cards = [([card for name in found if (card := read[name])], found) for found in sessions]
        cards = [(own, found) for own, found in cards if own]
        origins = [[card.origin for card in own] for own, _ in cards]
        projects = projects_of(origins, host.settings.remap)
        self.sessions = [
            Listed(lookup.combine(own), project, _hosts(own), found)
            for (own, found), project in zip(cards, projects, strict=True)
        ]

    def forked(self, some: Sequence[Listed]) -> set[str]:
        """The names of those of them that have forked."""
        counts = self._cache.count_sides([one.found for one in some])
        return {one.name for one, count in zip(some, counts, strict=True) if count > 1}

    def choices(self, filters: Filters) -> dict[str, list[Choice]]:
        """For each filter, its values by how many sessions have them."""
        shown = list(filter(filters.shows, self.sessions))
        projects = Counter(one.project for one in shown)
        namesakes = Counter(last_names(project.name) for project in projects)

        def of_project(project: Project, count: int) -> Choice:
            label = last_names(project.name, 1 if namesakes[last_names(project.name)] == 1 else 2)
            return Choice(project.name, label, count, project.is_named(filters.project))

        return {
            "project": [of_project(*pair) for pair in projects.most_common()],
            "host": _choices([name for one in shown for name in one.hosts], filters.host),
            "tag": _choices([one.card.summary.tag for one in shown], filters.tag),
        }


def _hosts(cards: list[Card]) -> list[str]:
    return list(dict.fromkeys(card.origin.host for card in cards))


def _choices(values: list[str], chosen: str) -> list[Choice]:
    spellings = {value.casefold(): value for value in reversed(values)}
    return [
        Choice(spellings[folded], spellings[folded], count, folded == chosen.casefold())
        for folded, count in Counter(map(str.casefold, filter(None, values))).most_common()
    ]
