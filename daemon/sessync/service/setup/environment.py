"""The shell's variables that a service needs, to reach the store as the shell does."""

import os
from collections.abc import Mapping

import msgspec

from sessync.system.macos import SWITCH

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_PLAIN = (
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("SESSYNC_HOST", "SESSYNC_POLL_SECONDS", "CLAUDE_CODE_PROJECT_DIR_NAME"),
    "SESSYNC_CODE",
    *("AWS_DEFAULT_PROFILE", "AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME", "AWS_EC2_METADATA_DISABLED"),
    *("AWS_STS_REGIONAL_ENDPOINTS", "AWS_USE_DUALSTACK_ENDPOINT", "AWS_USE_FIPS_ENDPOINT"),
    *("AWS_VAULT_BACKEND", SWITCH),
    *_PROXIES,
    *map(str.lower, _PROXIES),
)
_FILES = (
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_LOGIN_CACHE_DIRECTORY", "GNUPGHOME", "PASSWORD_STORE_DIR"),
    *("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"),
)
_SEARCH_PATHS = ("PATH", "SSL_CERT_DIR")


class Environment(msgspec.Struct, frozen=True):
    public: dict[str, str]
    """For the service's own file, whose settings any user can ask the service manager for."""
    private: dict[str, str]
    """Proxy addresses with a user or password in them."""

    @classmethod
    def of(cls, shell: Mapping[str, str]) -> "Environment":
        """Paths are made absolute, since a service starts in another directory."""
        found = {name: shell[name] for name in _PLAIN if name in shell}
        for name in filter(shell.get, _FILES):
            found[name] = os.path.abspath(os.path.expanduser(shell[name]))
        for name in filter(shell.get, _SEARCH_PATHS):
            folders = filter(os.path.isabs, shell[name].split(os.pathsep))
            found[name] = os.pathsep.join(dict.fromkeys(folders))
        private = {n: v for n, v in found.items() if n.upper() in _PROXIES and "@" in v}
        return cls({n: v for n, v in found.items() if n not in private}, private)

    def private_text(self) -> str:
        """Lines that systemd and ``sh`` read alike. A URL may spell a quote as ``%27``."""
        quoted = {name: url.replace("'", "%27") for name, url in self.private.items()}
        return "".join(f"{name}='{url}'\n" for name, url in quoted.items())
