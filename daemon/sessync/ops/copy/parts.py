"""The kinds of stored content, and which part of a store an object's name belongs to."""

from sessync.ops.copy.inventory import Part
from sessync.store import catalog, code, ref_ends, refs
from sessync.store.catalog import CardName
from sessync.store.code_packs import parse_pack_name
from sessync.store.names import Item, id_of, parse_name, token
from sessync.store.objects import MEMORY_SCOPE, SessionObjects
from sessync.store.store import Store

SESSION, MEMORY, REF, END, UNKNOWN = "session", "memory", "ref", "end", "unknown"
LINK, PACK, ENTRY = "code link", "code pack", "code entry"


def belongs_to(name: str) -> tuple[str, str]:
    """An object's kind and subject. A card belongs to its session or its memory."""
    area, _, rest = name.partition("/")
    folder, _, last = rest.partition("/")
    if area in ("sessions", "memory") and (item := parse_name(last)) and _is_token(folder):
        if (area == "memory") == (item.lineage.scope == MEMORY_SCOPE):
            return MEMORY if area == "memory" else SESSION, folder
    elif name.startswith((catalog.FEED, catalog.PROJECTS)):
        for card in catalog.parse_names([name]):
            if _is_token(card.token):
                return MEMORY if card.is_memory else SESSION, card.token
    elif refs.parse_entries([name]):
        return REF, folder
    elif ref_ends.NAME.fullmatch(name):
        return END, folder
    elif links := code.parse_links([name]):
        return LINK, links[0].checkout
    elif entries := code.parse_entries([name]):
        return ENTRY, entries[0].checkout
    elif pack := parse_pack_name(name):
        return PACK, pack[0]
    return UNKNOWN, name


def objects_in(store: Store, part: Part) -> SessionObjects:
    """A session or a memory as it was listed."""
    names = (name for name in part.sizes if not name.startswith("catalog/"))
    items: list[Item] = list(filter(None, (parse_name(n.rpartition("/")[2]) for n in names)))
    scope = MEMORY_SCOPE if part.kind == MEMORY else None
    return SessionObjects(store, id_of(part.subject), scope, items=items)


def cards_in(part: Part) -> list[CardName]:
    return catalog.parse_names(name for name in part.sizes if name.startswith("catalog/"))


def has_deletion(session: Part) -> bool:
    return any("-deleted-" in name for name in session.sizes)


def _is_token(text: str) -> bool:
    return bool(text) and token(id_of(text)) == text
