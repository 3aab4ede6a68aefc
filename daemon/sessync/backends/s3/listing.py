"""Read the reply to ListObjectsV2. botocore's parser would be most of a listing's cost."""

import xml.etree.ElementTree as ET
from typing import Any
from urllib.parse import unquote_plus


def parse_listing(body: bytes) -> dict[str, Any] | None:
    """The fields that sessync uses, or ``None`` if it is no listing. ``Sizes`` has the keys."""
    try:
        root = ET.fromstring(body)
        space = root.tag[: root.tag.find("}") + 1]
        decode = unquote_plus if root.findtext(f"{space}EncodingType") == "url" else str
        sizes = {
            decode(entry.findtext(f"{space}Key", "")): int(entry.findtext(f"{space}Size") or 0)
            for entry in root.findall(f"{space}Contents")
        }
    except (ET.ParseError, LookupError, ValueError):
        return None
    if (is_truncated := root.findtext(f"{space}IsTruncated")) is None:
        return None
    folders = root.findall(f"{space}CommonPrefixes")
    return {
        "Sizes": sizes,
        "Folders": [decode(entry.findtext(f"{space}Prefix", "")) for entry in folders],
        "IsTruncated": is_truncated == "true",
        "NextContinuationToken": root.findtext(f"{space}NextContinuationToken"),
    }


def before_parse(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """A botocore handler that parses listings in its place, and leaves other replies to it."""
    if response_dict["status_code"] < 300 and (fields := parse_listing(response_dict["body"])):
        customized_response_dict.update(fields)
        response_dict["body"] = b""
