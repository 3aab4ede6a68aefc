"""Why code wasn't carried. The messages name files and branches, so they aren't for logs."""

from sessync.errors import SessyncError
from sessync.text import plain


class CodeError(SessyncError):
    """Code can't be saved or applied. The conversation can still move."""


class NoCheckoutError(CodeError):
    """There is no git, or the folder is in no checkout."""


class GitError(CodeError):
    """Git failed. The message holds its own words."""


class TooMuchOutputError(GitError):
    """Git printed more than its caller allowed, and was stopped."""


class MissingBaseError(CodeError):
    """The snapshot builds on a commit that neither the repository nor its remotes have."""


class RefusedError(CodeError):
    """Going on could lose work, so nothing in the checkout was changed."""

    exit_code = 7


class InTheWayError(RefusedError):
    """Something in this checkout stops a snapshot, which a new worktree could take."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"{reason}. Nothing was changed. "
            "To get the code beside it, run: sessync code apply --worktree DIR"
        )
        self.reason = reason


def in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return plain(f"{error.filename}: {error.strerror}")
    return plain(str(error))
