"""Sources of AWS credentials that may ask a person: MFA codes, and ``credential_process``."""

import getpass
import os
import shlex
from collections import ChainMap
from typing import Any

from botocore.utils import JSONFileCache

from sessync.backends.s3.errors import CredentialsError
from sessync.settings import Settings
from sessync.system import unattended

HELPER_SECONDS = 20
_AWS_CLI_CACHE = "~/.aws/cli/cache"


class Prompts:
    """A command in a terminal asks for an MFA code once. A daemon asks for nothing."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._may_ask = settings.may_prompt

    def apply_to(self, session: Any) -> None:
        """Call before the botocore session looks for credentials."""
        profiles = session.full_config["profiles"].values()
        if not self._settings.may_prompt:
            runner = shlex.join(unattended.command_for(HELPER_SECONDS))
            for profile in profiles:
                if helper := profile.get("credential_process"):
                    profile["credential_process"] = f"{runner} {helper}"
        if any("mfa_serial" in profile for profile in profiles):
            roles = session.get_component("credential_provider").get_provider("assume-role")
            roles._prompter = self._ask_for_code
            # What the AWS CLI got for its code serves here too. Nothing is written there.
            roles.cache = ChainMap({}, JSONFileCache(os.path.expanduser(_AWS_CLI_CACHE)))

    def _ask_for_code(self, question: str) -> str:
        if self._may_ask and (os.isatty(0) or os.isatty(2)):
            self._may_ask = False  # Later, the terminal may be Claude Code's.
            return getpass.getpass(question)
        profile = shlex.quote(self._settings.profile or "default")
        raise CredentialsError(
            f"The AWS profile {profile} needs an MFA code (mfa_serial), which can't be asked for "
            f"here. Give it to `aws sts get-caller-identity --profile {profile}`, whose sign-in "
            "sessync then uses, or choose a profile that needs none."
        )
