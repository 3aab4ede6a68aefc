"""A botocore client for S3, set up for many small requests and a quick start."""

import gzip
import os
import random
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import botocore.config
import botocore.exceptions
import botocore.handlers
import botocore.loaders
import botocore.session
import msgspec
from msgspec import Raw

from sessync import __version__
from sessync.backends.s3 import listing
from sessync.backends.s3.prompts import Prompts
from sessync.backends.s3.shortcut import Shortcut
from sessync.settings import Settings
from sessync.system.sockets import small_send_queue

_ATTEMPTS = 3
_USED = re.compile("s3|sts|sso|oidc|signin")
_opened: Callable[[Any], dict[str, Any]] = msgspec.json.Decoder(dict[str, Raw]).decode


def build_client(
    settings: Settings, prompts: Prompts, on_reply: Callable[[Mapping[str, str]], None]
) -> Shortcut:
    """Read the AWS config and credentials afresh. boto3 itself would only add import time."""
    # Naming a profile makes botocore ignore keys in the environment, which AWS_PROFILE must not do.
    named = settings.profile != os.environ.get("AWS_PROFILE")
    session = botocore.session.Session(profile=settings.profile if named else None)
    loader = session.get_component("data_loader")
    loader.file_loader = _QuickLoader()
    # Its own way looks inside each of some 400 folders, only to see that it knows of S3.
    loader.list_available_services = lambda _kind: os.listdir(loader.BUILTIN_DATA_PATH)
    session.unregister("before-call.s3", botocore.handlers.add_expect_header)  # a round trip a PUT
    session.register("before-parse.s3.ListObjectsV2", listing.before_parse)
    session.register("needs-retry.s3", _wait_if_throttled)
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    prompts.apply_to(session)
    config = botocore.config.Config(
        connect_timeout=30,  # also the limit on sending each block of a body
        read_timeout=60,
        retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
        max_pool_connections=64,
        tcp_keepalive=True,
        parameter_validation=False,
        # The default sends aws-chunked bodies, which several providers reject.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        user_agent=f"sessync/{__version__}",  # the default is a tenth of a small commit
    )
    client = session.create_client(
        "s3", region_name=settings.region, endpoint_url=settings.endpoint, config=config
    )
    # botocore has no setting for these. Its pools share this list.
    client._endpoint.http_session._socket_options.extend(small_send_queue())
    credentials = session.get_credentials()
    if credentials is None:
        raise botocore.exceptions.NoCredentialsError
    credentials.get_frozen_credentials()  # a role or an MFA prompt isn't the store's slowness
    return Shortcut(client, credentials, on_reply)


class _QuickLoader(botocore.loaders.JSONFileLoader):  # type: ignore[misc]
    """botocore reads megabytes of JSON to make a client. This saves a fifth of the time."""

    def load_file(self, file_path: str) -> Any:
        if (plain := Path(f"{file_path}.json")).is_file():
            decode = _used_endpoints if plain.stem == "endpoints" else msgspec.json.decode
            return decode(plain.read_bytes())
        if (packed := Path(f"{file_path}.json.gz")).is_file():
            return msgspec.json.decode(gzip.decompress(packed.read_bytes()))
        return None


def _used_endpoints(text: bytes) -> Any:
    """The table of endpoints, with only S3 and the services that give credentials: 5 MB less."""
    table = _opened(text)
    partitions = [_opened(raw) for raw in msgspec.json.decode(table["partitions"], type=list[Raw])]
    for partition in partitions:
        services = _opened(partition["services"])
        partition["services"] = {name: services[name] for name in filter(_USED.search, services)}
    return msgspec.json.decode(msgspec.json.encode(table | {"partitions": partitions}))


def _wait_if_throttled(response: Any, attempts: int, **_: object) -> float | None:
    """The seconds before a retry. Older botocore retries no 429, which R2 and GCS send."""
    if response and response[0].status_code == 429 and attempts < _ATTEMPTS:
        return random.uniform(0.5, 1) * attempts
    return None
