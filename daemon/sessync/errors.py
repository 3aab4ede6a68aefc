"""Every failure that sessync expects. The message names the remedy, the class the status."""

import errno


class SessyncError(Exception):
    """A failure with a message fit for a person."""

    exit_code, http_status = 1, 500


class UsageError(SessyncError):
    """Bad arguments or configuration."""

    exit_code, http_status = 2, 400


class NoSuchSessionError(SessyncError):
    """The store has no such session, ref or version."""

    exit_code, http_status = 3, 404


class StoreUnavailableError(SessyncError):
    """The store can't be reached, or refused the request."""

    exit_code, http_status = 4, 503


class AccessDeniedError(StoreUnavailableError):
    """The store knows the credentials, and they don't allow this request."""


class SessionLiveError(SessyncError):
    """Claude Code has the session open, so its files were left alone."""

    exit_code, http_status = 5, 409


class DamagedError(SessyncError):
    """Stored data is missing, altered or beyond the format's limits."""

    exit_code = 6


class WrongKeyError(SessyncError):
    """The encryption key is missing, or isn't this store's."""

    exit_code = 6


class NewerDataError(DamagedError):
    """Stored data is sound, but in a form that only a newer sessync reads."""

    exit_code = 2


def local_file_error(error: OSError, path: object = None) -> SessyncError:
    """Explain a failure of the local disk. Logs leave out the path, since it is in quotes."""
    path = path or error.filename
    name = f"'{str(path).encode(errors='replace').decode()}'" if path else "A local file"
    remedies = {
        errno.ENOSPC: "Free some space on that disk.",
        errno.EDQUOT: "Free some space on that disk.",
        errno.EILSEQ: "Rename or remove it.",
    }
    remedy = remedies.get(error.errno or 0, "Check its owner and permissions.")
    return SessyncError(f"{name} cannot be read or written: {error.strerror}. {remedy}")
