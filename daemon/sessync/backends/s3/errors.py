"""Turn botocore's failures into short messages that name the remedy."""

import textwrap

import urllib3.exceptions
from botocore import exceptions as boto
from botocore.parsers import ResponseParserError

from sessync.errors import AccessDeniedError, StoreUnavailableError
from sessync.settings import Settings

CUT_REPLY = (boto.IncompleteReadError, boto.ResponseStreamingError, urllib3.exceptions.HTTPError)
NO_REPLY = (TimeoutError, boto.ConnectionError, boto.HTTPClientError)
FAILURES = (boto.BotoCoreError, boto.ClientError, ResponseParserError, *CUT_REPLY, *NO_REPLY)

_ACTIONS = {
    "PutObject": "s3:PutObject",
    "GetObject": "s3:GetObject",
    "ListObjectsV2": "s3:ListBucket",
    "DeleteObject": "s3:DeleteObject",
    "DeleteObjects": "s3:DeleteObject",
}
_EXPIRED = {"ExpiredToken", "TokenRefreshRequired"}
_REJECTED = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId"}
_WRONG_REGION = {"AuthorizationHeaderMalformed", "PermanentRedirect", "InvalidRegion"}
_CHECK_ENDPOINT = "Check the network, and --endpoint or AWS_ENDPOINT_URL."


class CredentialsError(StoreUnavailableError):
    """Other credentials, or renewed ones, might work."""


def code_of(error: boto.ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code") or status_of(error))


def status_of(error: boto.ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def is_answer(error: BaseException) -> bool:
    """Whether the server has judged the request itself, so that sending it again would not help."""
    return isinstance(error, boto.ClientError) and status_of(error) in (403, 404)


def explain(error: Exception, settings: Settings) -> StoreUnavailableError:
    if isinstance(error, boto.ClientError):
        return _explain_refusal(error, settings)
    server = settings.endpoint or "S3"
    if isinstance(error, CUT_REPLY):
        message = f"The reply from {server} was cut short. Check the network, and try again."
    elif isinstance(error, boto.SSLError):
        message = (
            f"Can't set up TLS with {server}. If it serves plain HTTP, use http:// in --endpoint. "
            "If it has a private certificate, name its authority in AWS_CA_BUNDLE."
        )
    elif isinstance(error, boto.ProxyConnectionError):
        message = f"Can't reach {server} through the proxy. Check HTTPS_PROXY and NO_PROXY."
    elif isinstance(error, TimeoutError | boto.ReadTimeoutError | boto.ConnectTimeoutError):
        message = f"Can't reach {server}: it did not answer in time. {_CHECK_ENDPOINT}"
    elif isinstance(error, NO_REPLY):
        message = f"Can't reach {server}: the connection failed. {_CHECK_ENDPOINT}"
    elif isinstance(error, ResponseParserError):
        message = f"{server} does not answer as S3 does. Check --endpoint or AWS_ENDPOINT_URL."
    else:
        return _explain_setup(error, settings)
    return StoreUnavailableError(message)


def _explain_setup(error: Exception, settings: Settings) -> CredentialsError:
    if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        return CredentialsError(
            f"Found no complete credentials for {settings.store}. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or choose a profile with --profile."
        )
    if isinstance(error, boto.ProfileNotFound):
        return CredentialsError(
            f"There is no AWS profile {error.kwargs['profile']!r}. Add it to ~/.aws/config, or "
            "choose another with --profile or AWS_PROFILE."
        )
    if isinstance(error, boto.SSOError | boto.TokenRetrievalError):
        return CredentialsError("The AWS sign-in is missing or has expired. Run `aws sso login`.")
    # A credential helper's output may hold secrets.
    helper_failed = isinstance(error, boto.CredentialRetrievalError)
    detail = "its source of credentials failed" if helper_failed else _one_line(error)
    return CredentialsError(
        f"Can't set up the S3 client: {detail}. Check the AWS_* variables and the files in ~/.aws."
    )


def _explain_refusal(error: boto.ClientError, settings: Settings) -> StoreUnavailableError:
    code, store, server = code_of(error), settings.store, settings.endpoint or "S3"
    action = _ACTIONS.get(error.operation_name)
    if action is None:  # STS or SSO, on the way to credentials
        return CredentialsError(
            f"Can't get credentials: {error.operation_name} failed with {_one_line(code)}. "
            "Check the profile's role, or sign in again."
        )
    if code in _EXPIRED:
        return CredentialsError(f"The credentials for {store} have expired. Renew them.")
    if code in _REJECTED or status_of(error) == 401:
        return CredentialsError(
            f"{server} rejected the credentials ({_one_line(code)}). Check AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or --profile."
        )
    if code == "AccessDenied":
        hint = " If the bucket demands encryption, set `sse`." if action == "s3:PutObject" else ""
        return AccessDeniedError(
            f"Access denied to {store}. Use credentials that allow {action} there.{hint}"
        )
    if code == "NoSuchBucket":
        bucket = store.split("/")[2]
        message = f"The bucket {bucket} does not exist at {server}. Create it, or correct --store."
    elif code == "RequestTimeTooSkewed":
        message = f"This host's clock is too far from that of {server}. Set the clock."
    elif code in _WRONG_REGION:
        message = f"{store} is in another region. Name it with --region or AWS_REGION."
    else:
        said = _one_line(f"{code}: {error.response.get('Error', {}).get('Message', '')}")
        if status_of(error) == 429 or (status_of(error) >= 500 and code != "NotImplemented"):
            remedy = "Try again later."
        elif settings.sse and action == "s3:PutObject":
            remedy = "Check `sse` and `kms_key_id` in the config."
        else:
            remedy = "Check --store and --endpoint."
        message = f"{server} refused {error.operation_name} ({said}). {remedy}"
    return StoreUnavailableError(message)


def _one_line(text: object) -> str:
    """A server's words, made safe for a terminal."""
    printable = "".join(c if c.isprintable() else " " for c in str(text)[:1000])
    return textwrap.shorten(printable, 160, placeholder="...").rstrip(".: ")
