"""Credentials that come from a helper, or from a role with MFA."""

import dataclasses
import getpass
import json
import os
from datetime import UTC, datetime, timedelta

import botocore.session
import psutil
import pytest
from botocore.utils import JSONFileCache

from sessync.backends.s3 import prompts
from sessync.backends.s3.backend import S3Backend
from sessync.config import load_settings
from sessync.errors import StoreUnavailableError
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.wait import wait_until

MFA_PROFILE = f"""\
[default]
role_arn = arn:aws:iam::111122223333:role/dev
mfa_serial = arn:aws:iam::111122223333:mfa/me
source_profile = base
[profile base]
aws_access_key_id = {ACCESS_KEY}
aws_secret_access_key = {SECRET_KEY}
"""


@pytest.fixture
def aws(scratch_home, monkeypatch, moto):
    """The folder that credentials come from. Every AWS service is moto."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.url)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    (scratch_home / ".aws").mkdir()
    return scratch_home / ".aws"


@pytest.fixture
def connect(aws, moto):
    url = moto.new_bucket().url
    return lambda **changes: S3Backend(dataclasses.replace(load_settings(store=url), **changes))


@pytest.fixture
def asked(monkeypatch):
    """The questions put to a person, who sits at a terminal."""
    questions = []
    monkeypatch.setattr(os, "isatty", lambda _: True)
    monkeypatch.setattr(getpass, "getpass", lambda text: questions.append(text) or "123456")
    return questions


def from_now(**span):
    return (datetime.now(UTC) + timedelta(**span)).strftime("%Y-%m-%dT%H:%M:%SZ")


def write_helper(aws, script):
    (aws / "my helper").write_text(f"#!/bin/sh\n{script}\n")
    (aws / "my helper").chmod(0o755)
    (aws / "config").write_text(f'[default]\ncredential_process = "{aws}/my helper" x\n')


def credentials(**more):
    found = {"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, **more}
    return f"echo '{json.dumps(found)}'"


@pytest.mark.parametrize("may_prompt", [True, False])
def test_a_helper_that_turns_to_expired_credentials_is_explained(aws, connect, may_prompt):
    write_helper(aws, credentials(Expiration=from_now(minutes=1)))  # So each request renews them.
    backend = connect(may_prompt=may_prompt)
    backend.put("a", b"x")
    write_helper(aws, credentials(Expiration=from_now(minutes=-1)))
    with pytest.raises(StoreUnavailableError, match=r"still expired\. Sign in again"):
        backend.get("a")
    write_helper(aws, credentials())
    assert backend.get("a") == b"x"


def test_a_daemon_ends_a_helper_that_waits_and_keeps_its_output_secret(aws, connect, monkeypatch):
    monkeypatch.setattr(prompts, "HELPER_SECONDS", 1)
    write_helper(aws, f"echo private >&2; sleep 600 & echo $! > {aws}/pid; wait")
    with pytest.raises(StoreUnavailableError, match="can't answer its prompts") as caught:
        connect(may_prompt=False).list("")
    assert "private" not in str(caught.value)

    def has_ended():
        try:
            return psutil.Process(int((aws / "pid").read_text())).status() == psutil.STATUS_ZOMBIE
        except (psutil.NoSuchProcess, FileNotFoundError):
            return True

    wait_until(has_ended)


def test_a_command_asks_for_an_mfa_code_once(aws, connect, asked):
    (aws / "config").write_text(MFA_PROFILE)
    backend = connect()
    backend.put("a", b"x")
    assert backend.get("a") == b"x"
    assert len(asked) == 1


def test_a_daemon_asks_for_no_mfa_code_and_uses_the_aws_clis_sign_in(aws, connect, asked):
    (aws / "config").write_text(MFA_PROFILE)
    backend = connect(may_prompt=False)
    with pytest.raises(StoreUnavailableError, match=r"MFA code.*aws sts get-caller-identity"):
        backend.list("")
    assert asked == []

    cli = botocore.session.Session()  # Set up as the AWS CLI sets up its own.
    roles = cli.get_component("credential_provider").get_provider("assume-role")
    roles.cache, roles._prompter = JSONFileCache(aws / "cli/cache"), lambda _: "123456"
    cli.get_credentials().get_frozen_credentials()
    assert backend.list("").names == []
