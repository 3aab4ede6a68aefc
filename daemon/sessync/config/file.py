"""Read the YAML config file.

Values are parsed from YAML's nodes, not its objects: that keeps line numbers and repeated keys,
and leaves ``host: 007``, ``profile: no`` and a ``~`` in a list as the text that was typed.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml

from sessync.config import values
from sessync.errors import UsageError

_MAX_BYTES = 1 << 20
_T = TypeVar("_T")
_Reader = Callable[[yaml.Node], Any]


def read_file(path: Path, home: Path) -> dict[str, Any]:
    """Return the file's settings, by their names in ``Settings``."""
    root = _compose(path)
    if root is None or _is_null(root):
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise UsageError(f"{path} must hold lines such as `store: s3://bucket/prefix`.")
    readers = _readers(values.Paths(home, path.parent))
    found: dict[str, Any] = {}
    for key, node in root.value:
        typed = key.value if isinstance(key, yaml.ScalarNode) else "?"
        name = typed.lower().replace("-", "_")
        where = f"{path}, line {key.start_mark.line + 1}"
        if name not in readers:
            raise UsageError(f"{where}: unknown key {typed!r}. {_suggest(name, readers)}")
        if name in found:
            raise UsageError(f"{where}: `{name}` is set twice. Keep one.")
        if node.value == "~" and not node.style:
            raise UsageError(f"{where}: `{name}` is ~, YAML's null. For your home, write ~/.")
        try:
            found[name] = readers[name](node)
        except ValueError as error:
            raise UsageError(f"{where}: `{name}` {error}.") from None
    return found


def _readers(paths: values.Paths) -> dict[str, _Reader]:
    return {
        "store": _one(paths.store),
        "claude_dir": _one(paths.local),
        "agent_claude_dir": _one(paths.foreign),
        "state_dir": _one(paths.local),
        "data_dir": _one(paths.local),
        "keys_dir": _one(paths.local),
        "key_file": _one(paths.local),
        "host": _text,
        "endpoint": _one(values.endpoint),
        "region": _one(values.region),
        "profile": _text,
        "sse": _one(values.sse),
        "kms_key_id": _text,
        "remap": lambda node: _rules(node, paths),
        "checkouts": _many(paths.local),
        "include": _many(paths.pattern),
        "exclude": _many(paths.pattern),
        "follow": _one(values.boolean),
        "catch_up": _one(values.boolean),
        "follow_days": _one(values.days),
        "fetch_seconds": _one(values.seconds),
        "poll_seconds": _one(values.seconds),
        "code": _one(values.boolean),
        "code_apply": _one(values.when),
        "code_secrets": _many(str),
        "code_max_file_mb": _one(values.megabytes),
        "code_max_snapshot_mb": _one(values.megabytes),
    }


def _compose(path: Path) -> yaml.Node | None:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise UsageError(f"{path} is over 1 MiB, too large for a config. Check --config.")
        root: yaml.Node | None = yaml.compose(data, yaml.SafeLoader)
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}. Check --config.") from None
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may be a secret
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(
            f"{path}, line {line}: not valid YAML: {error.problem}. Indent with spaces, and put "
            "single quotes around a value that starts with * or holds a colon."
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{path} is not readable as YAML. Save it as UTF-8 text.") from None
    return root


def _suggest(name: str, known: dict[str, _Reader]) -> str:
    import difflib

    if name == "key":
        return "Keep the key out of the config: use `key_file` or SESSYNC_KEY."
    if "access_key" in name or "secret" in name:
        return "Credentials go in ~/.aws/credentials or the AWS_* variables."
    if nearest := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"The keys are {', '.join(sorted(known))}."


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null" and node.value != "~"


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ValueError("has a list or mapping where a single value belongs")
    return values.clean("" if _is_null(node) else node.value)


def _items(node: yaml.Node) -> list[yaml.Node]:
    """A lone value is a list of one, and a key with nothing under it a list of none."""
    if isinstance(node, yaml.SequenceNode):
        return list(node.value)
    return [] if _is_null(node) else [node]


def _one(parse: Callable[[str], _T]) -> Callable[[yaml.Node], _T]:
    return lambda node: parse(_text(node))


def _many(parse: Callable[[str], _T]) -> Callable[[yaml.Node], tuple[_T, ...]]:
    return lambda node: tuple(parse(_text(item)) for item in _items(node))


def _rules(node: yaml.Node, paths: values.Paths) -> tuple[tuple[str, str], ...]:
    rules: dict[str, str] = {}
    for item in _items(node):
        for source, target in _rules_in(item, paths):
            if rules.setdefault(source, target) != target:
                raise ValueError(f"has two rules for {source}. Keep one")
    return tuple(rules.items())


def _rules_in(item: yaml.Node, paths: values.Paths) -> Iterator[tuple[str, str]]:
    if not isinstance(item, yaml.MappingNode):
        yield paths.joined_rule(_text(item))
        return
    pairs = [(_text(key), _text(value)) for key, value in item.value]
    named = {key.lower(): value for key, value in pairs}
    if not named.keys() & {"from", "to"}:
        yield from (paths.rule(source, target) for source, target in pairs)
    elif len(pairs) == 2 and named.keys() == {"from", "to"}:
        yield paths.rule(named["from"], named["to"])
    else:
        raise ValueError("needs one `from` and one `to` in each rule, and nothing else")
