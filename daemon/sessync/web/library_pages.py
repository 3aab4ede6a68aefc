"""The list of sessions, and a search's results. Everything here blocks."""

import functools

from msgspec.structs import asdict, fields

from sessync.errors import StoreUnavailableError
from sessync.fulltext import index
from sessync.fulltext.refresh import Progress
from sessync.fulltext.search import Searched, needle_of, search, session_name
from sessync.sync import find
from sessync.sync.local.host import Host
from sessync.web.search_page import PAGE_HITS, Searches, grouped
from sessync.web.session_list import PAGE_SESSIONS, Filters, Library
from sessync.web.site import Query, Site, number_in


class LibraryPages:
    def __init__(self, host: Host, site: Site) -> None:
        self._host, self._site, self._searches = host, site, Searches()

    def front(self, query: Query) -> str:
        filters = Filters(*(query.get(field.name, "") for field in fields(Filters)))
        page = number_in(query, "page")
        if query.get("search", "").strip():
            return self._results(query, filters, page)
        library = self._library()
        if not library.sessions:
            return self._site.render("empty.html", is_missing=self._host.store.id is None)
        matching = list(filter(filters.match, library.sessions))
        shown = list(filter(filters.shows, matching))
        pages = max(1, -(-len(shown) // PAGE_SESSIONS))
        page = min(page, pages)
        rows = shown[(page - 1) * PAGE_SESSIONS :][:PAGE_SESSIONS]
        return self._render(
            "sessions.html",
            asdict(filters),
            choices=library.choices(filters),
            rows=rows,
            forked=library.forked(rows),
            total=len(shown),
            without_talk=sum(not one.card.summary.messages for one in matching),
            page=page,
            pages=pages,
        )

    def _results(self, query: Query, filters: Filters, page: int) -> str:
        state = asdict(filters) | {n: query.get(n, "") for n in ("search", "results", "session")}
        text, only, outage = state["search"], state["session"], ""
        needle_of(text)
        try:
            library = self._library()
        except StoreUnavailableError as error:
            library, outage = None, str(error)
            state["project"] = ""  # Only the catalog says which sessions are one project's.
        sessions = list(filter(filters.match, library.sessions)) if library else []
        sessions = [one for one in sessions if only in ("", one.name)]
        names = {one.name for one in sessions} if state["project"] else {only} if only else None
        asked = find.Query(
            limit=PAGE_HITS,
            offset=(page - 1) * PAGE_HITS,
            tag=filters.tag or None,
            host=filters.host or None,
        )

        def run(on_progress: Progress) -> Searched:
            return search(
                self._host,
                text,
                asked,
                results=bool(state["results"]),
                offline=library is None,
                within=lambda card: names is None or session_name(card) in names,
                on_progress=on_progress,
            )

        if outage and not index.file_of(self._host).path.exists():
            raise StoreUnavailableError(outage)
        found = self._searches.answer((page, *state.values()), run)
        groups = grouped(found.hits, sessions, text * (page == 1)) if found else []
        listed = [group.listed for group in groups if group.listed]
        return self._render(
            "results.html",
            state,
            choices=library.choices(filters) if library else {},
            found=found,
            progress=self._searches,
            outage=outage,
            groups=groups,
            forked=library.forked(listed) if library else set(),
            page=page,
        )

    def _library(self) -> Library:
        self._host.recheck_store()
        return Library(self._host)

    def _render(self, template: str, state: dict[str, str], **values: object) -> str:
        """``state`` is what the page's links and forms keep of its query."""
        link = functools.partial(self._site.url, "/", **state)
        return self._site.render(template, state=state, link=link, **values)
