"""Turn botocore's failures into short messages that name the remedy."""

import re
import textwrap

import urllib3.exceptions
from botocore import exceptions as boto
from botocore.parsers import ResponseParserError

from sessync.backends.base import MAX_OBJECT_BYTES, MissingObjectError
from sessync.errors import AccessDeniedError, StoreUnavailableError
from sessync.settings import Settings

CUT_REPLY = (boto.IncompleteReadError, boto.ResponseStreamingError, urllib3.exceptions.HTTPError)
NO_REPLY = (TimeoutError, boto.ConnectionError, boto.HTTPClientError)
_FROM_CREDENTIALS = (OSError, ValueError, RuntimeError)
"""botocore lets these through when it gets or refreshes credentials, which any request may do."""
FAILURES = (
    *(boto.BotoCoreError, boto.ClientError, ResponseParserError),
    *(*CUT_REPLY, *NO_REPLY, *_FROM_CREDENTIALS),
)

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
_ONLY_DENIED = re.compile(r"(access ?denied|forbidden)?", re.IGNORECASE)
_CHECK_ENDPOINT = "Check the network, and --endpoint or AWS_ENDPOINT_URL."


class CredentialsError(StoreUnavailableError):
    """Other credentials, or renewed ones, might work."""


def code_of(error: boto.ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code") or status_of(error))


def status_of(error: boto.ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def is_answer(error: BaseException) -> bool:
    """Whether the server has judged the request itself, so that sending it again would not help."""
    is_refusal = isinstance(error, boto.ClientError) and status_of(error) in (403, 404)
    return is_refusal or isinstance(error, MissingObjectError)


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
        variable = "HTTP_PROXY" if server.lower().startswith("http://") else "HTTPS_PROXY"
        message = f"Can't reach {server} through the proxy. Check {variable} and NO_PROXY."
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
    if isinstance(error, boto.LoginError):
        return CredentialsError(
            f"The AWS sign-in doesn't work ({_one_line(error)}). Run `aws login`."
        )
    if isinstance(error, boto.MissingDependencyException):
        return CredentialsError(
            "A profile has begun to use `aws login` since sessync started. Start sessync again."
        )
    if isinstance(error, boto.RefreshWithMFAUnsupportedError):
        return CredentialsError(
            f"The credentials for {settings.store} have expired. Renew them with a new MFA code."
        )
    if isinstance(error, RuntimeError) and "still expired" in str(error):
        return CredentialsError(
            f"The credentials for {settings.store} were fetched again, and are still expired. "
            "Sign in again where they come from, and check this host's clock."
        )
    # A credential helper's output may hold secrets.
    helper_failed = isinstance(error, boto.CredentialRetrievalError)
    if helper_failed and error.kwargs["provider"] == "custom-process":  # type: ignore[attr-defined]
        limit = "" if settings.may_prompt else " A daemon can't answer its prompts."
        return CredentialsError(
            "The credential_process in ~/.aws/config failed. Run it by hand to see why, and sign "
            f"in if it asks.{limit}"
        )
    detail = "its source of credentials failed" if helper_failed else _one_line(error)
    return CredentialsError(
        f"Can't set up the S3 client: {detail}. Check the AWS_* variables and the files in ~/.aws."
    )


def _explain_refusal(error: boto.ClientError, settings: Settings) -> StoreUnavailableError:
    code, store, server = code_of(error), settings.store, settings.endpoint or "S3"
    action, words = _ACTIONS.get(error.operation_name), _words_of(error)
    said = _one_line(f"{code}: {words}")
    if action is None:  # STS or SSO, on the way to credentials
        return CredentialsError(
            f"Can't get credentials: {error.operation_name} failed ({said}). "
            "Check the profile's role, or sign in again."
        )
    if code in _EXPIRED:
        return CredentialsError(f"The credentials for {store} have expired. Renew them.")
    if code in _REJECTED or status_of(error) == 401:
        return CredentialsError(
            f"{server} rejected the credentials ({_one_line(code)}). Check AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or --profile."
        )
    if "AccessDenied" in code or "kms:NotAuthorized" in code:
        return _explain_denial(code, words, action, settings)
    if code == "NoSuchBucket":
        bucket = store.split("/")[2]
        message = f"The bucket {bucket} does not exist at {server}. Create it, or correct --store."
    elif code == "RequestTimeTooSkewed":
        message = f"This host's clock is too far from that of {server}. Set the clock."
    elif code in _WRONG_REGION:
        message = f"{store} is in another region. Name it with --region or AWS_REGION."
    else:
        is_throttled = status_of(error) == 429 or "Throttl" in code
        if is_throttled or (status_of(error) >= 500 and code != "NotImplemented"):
            remedy = "Try again later."
        elif code.upper().startswith("KMS"):
            remedy = "Check that the KMS key, the bucket's or `kms_key_id`, exists and is enabled."
        elif status_of(error) == 413:
            remedy = f"Let the server, and any proxy before it, take {MAX_OBJECT_BYTES >> 20} MiB."
        elif code == "InvalidObjectState":
            remedy = "Restore the archived objects, and end the lifecycle rule that moves them."
        elif settings.sse and action == "s3:PutObject":
            remedy = "Check `sse` and `kms_key_id` in the config."
        else:
            remedy = "Check --store and --endpoint."
        message = f"{server} refused {error.operation_name} ({said}). {remedy}"
    return StoreUnavailableError(message)


def _explain_denial(code: str, words: str, action: str, settings: Settings) -> AccessDeniedError:
    """AWS says which policy denied what, behind two long ARNs."""
    if "kms" in f"{code} {words}".lower():
        needed = "kms:GenerateDataKey" if action == "s3:PutObject" else "kms:Decrypt"
        remedy = f"Allow these credentials {needed} on the KMS key, in IAM and in the key's policy."
    elif "object lock" in words.lower():
        remedy = "Object Lock holds the object until its retention ends."
    else:
        hint = " If the bucket demands encryption, set `sse`." if action == "s3:PutObject" else ""
        remedy = f"Use credentials that allow {action} there.{hint}"
    words = _one_line(words, 500)
    said = "" if _ONLY_DENIED.fullmatch(words) else f" ({words})"
    return AccessDeniedError(f"Access denied to {settings.store}{said}. {remedy}")


def _words_of(error: boto.ClientError) -> str:
    return str(error.response.get("Error", {}).get("Message") or "")


def _one_line(text: object, width: int = 160) -> str:
    """A server's words, made safe for a terminal."""
    printable = "".join(c if c.isprintable() else " " for c in str(text)[:1000])
    return textwrap.shorten(printable, width, placeholder="...").rstrip(".: ")
