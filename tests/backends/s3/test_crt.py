"""The command skips AWS's C runtime, but not where ``aws login`` needs it."""

import pytest

STORE = {"SESSYNC_STORE": "s3://bucket/p"}
NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


@pytest.mark.parametrize("place", [".aws/config", "elsewhere"])
def test_a_profile_that_uses_aws_login_reaches_the_sign_in(machines, place):
    a = machines(env=STORE | NO_KEYS)
    (a.home / ".aws").mkdir()
    (a.home / place).write_text("[default]\nlogin_session = arn:aws:iam::111122223333:user/me\n")
    env = {"AWS_CONFIG_FILE": "~/elsewhere"} if place == "elsewhere" else {}
    done = a.sessync("list", env=env, check=False)
    assert done.returncode == 4
    assert "Run `aws login`" in done.stderr


def test_other_profiles_start_without_the_runtime(machines):
    done = machines(env=STORE | NO_KEYS).sessync(
        "list", env={"PYTHONPROFILEIMPORTTIME": "1"}, check=False
    )
    assert "botocore.session" in done.stderr
    assert "_awscrt" not in done.stderr
