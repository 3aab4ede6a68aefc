"""What all pages share: the templates, addresses that carry the token, and a query's numbers."""

from collections.abc import Mapping
from datetime import date, datetime
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from sessync.errors import UsageError
from sessync.store.history import SHORT_ID
from sessync.sync.find import moment_of
from sessync.text import age, counted, plain
from sessync.web import code, diffs, markdown, projects

Query = Mapping[str, str]

_HUES = 6
_MAX_DIGITS = 9


class Site:
    def __init__(self, store: str, token: str) -> None:
        self._token = token
        self._hues: dict[str, int] = {}
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__ or ""),
            autoescape=True,
            finalize=_readable,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals.update(url=self.url, token=token, store=store, short=SHORT_ID)
        self._templates.filters.update(
            age=lambda epoch_ms: age(epoch_ms / 1000),
            coloured=code.coloured,
            counted=counted,
            diff=diffs.diff_of,
            hue=self._hue,
            last_names=projects.last_names,
            markdown=markdown.rendered,
            project=projects.project_name,
            when=_when,
            with_code_spans=markdown.with_code_spans,
        )

    def render(self, template: str, **values: object) -> str:
        return self._templates.get_template(template).render(values)

    def url(self, path: str, **query: object) -> str:
        given = {name: value for name, value in query.items() if value}
        return f"{path}?{urlencode({**given, 'token': self._token}, errors='replace')}"

    def _hue(self, host: str) -> str:
        """In order of appearance, since hashes would give two of a few hosts one colour."""
        return f"hue-{self._hues.setdefault(host, len(self._hues) % _HUES)}"


def number_in(query: Query, name: str) -> int:
    text = query.get(name, "").strip() or "1"
    if not (text.isdecimal() and len(text) <= _MAX_DIGITS and int(text)):
        raise UsageError(f"The {name} in this address must be a number from 1 up.")
    return int(text)


def _readable(value: object) -> object:
    """Applied to all that a template prints, before it is escaped."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return plain(str(value), lines=True) if is_text else value


def _when(time: int | datetime) -> str:
    moment = (time if isinstance(time, datetime) else moment_of(time)).astimezone()
    year = "" if moment.year == date.today().year else f" {moment.year}"  # noqa: DTZ011
    return f"{moment.day} {moment:%b}{year}, {moment:%H:%M}"
