"""``sessync init``"""

import os
import sys

import click

from sessync.backends.probe import CANT_DELETE
from sessync.cli import copy_advice, init_parts, options, output
from sessync.cli.key import import_from_stdin
from sessync.errors import WrongKeyError
from sessync.ops import init
from sessync.ops.init import Plan
from sessync.service import client
from sessync.settings import Settings
from sessync.sync.local.host import Host

_ABOUT_THE_KEY = """\
Without it nobody can read the store, so back it up: `sessync key show` prints it as one line.
On another host, this `init` asks for that line, or `sessync key import` takes it.
In CI, put the line in SESSYNC_KEY."""


@click.command("init")
@click.option(
    "--encrypt/--no-encrypt",
    default=None,
    help="For a new store.  [default: encrypt on S3, and not in a directory]",
)
@click.option(
    "--code/--no-code", default=None, help="Also save uncommitted work and unpushed commits."
)
@click.option("--service/--no-service", default=None, help="Install the daemon as a user service.")
@click.option("--hooks/--no-hooks", default=None, help="Add the hooks to Claude Code.")
@click.option("--shell/--no-shell", default=None, help="Add the `claude` function to $SHELL.")
@options.dry_run_option
@options.store_options
def command(encrypt: bool | None, dry_run: bool, **answers: bool | None) -> None:
    """Prove that the store works, write the config, and offer code, service, hooks and function.

    Asks nothing unless stdin is a terminal, and then only what no flag has answered. Only the
    service uploads sessions.
    """
    host = Host(_settings(), accepts_new_store=True)
    settings, plan = host.settings, init.plan(host, encrypt=encrypt)
    if dry_run:
        kind = "an encrypted" if plan.encrypted else "an unencrypted"
        output.say(f"Would {'set up' if plan.is_new else 'use'} {kind} store at {settings.store}.")
        for name, value in plan.changes.items():
            output.say(f"Would set `{name}: {value}` in {settings.config_file}.")
        _list_projects(host)
        init_parts.offer(settings, answers, is_changed=False, dry_run=True)
        return
    is_changed, left_behind = bool(plan.changes), copy_advice.advice(settings)
    if plan.lacks_key:
        _ask_for_key(settings, plan, left_behind)
        plan = init.plan(host, encrypt=encrypt)
    _set_up(host, plan)
    _write_config(settings, plan)
    _list_projects(host)
    if left_behind:
        output.say(left_behind)
    _leave_to_config(settings)
    installed = init_parts.offer(settings, answers, is_changed=is_changed, dry_run=False)
    for warning in client.daemons_on_other_stores(settings):
        output.warn(warning)
    if "service" not in installed:
        output.say("Next: `sessync service install` mirrors from now on, or `sessync sync` once.")
    if installed:
        output.say("`sessync doctor` checks all of this.")


def _settings() -> Settings:
    settings = options.settings(config_may_be_missing=True)
    if settings.store_is_default and sys.stdin.isatty():
        question = "Store (s3://bucket/prefix, or a directory)"
        options.given_flags()["store"] = click.prompt(question, settings.store, err=True)
        return options.settings(config_may_be_missing=True)
    return settings


def _leave_to_config(settings: Settings) -> None:
    """Drop each flag that the config now stands for, so that no part keeps it past an edit."""
    flags = options.given_flags()
    for name in flags.keys() & set(init.RECORDED):
        text = flags.pop(name)
        if getattr(options.settings(config_may_be_missing=True), name) != getattr(settings, name):
            flags[name] = text  # A variable beats the config.


def _ask_for_key(settings: Settings, plan: Plan, left_behind: str | None) -> None:
    _write_config(settings, plan)  # so that `key import` finds the store
    if not sys.stdin.isatty():
        if left_behind:  # The next `init` won't know the old store.
            output.say(left_behind)
        raise WrongKeyError(
            "This store is encrypted, and this host has no key for it. Run `sessync key show` on a "
            "host that has it, give that line to `sessync key import` here, and run `init` again."
        )
    output.say("This store is encrypted, and this host has no key for it.")
    import_from_stdin(settings)


def _set_up(host: Host, plan: Plan) -> None:
    settings, ready = host.settings, init.set_up_store(host, plan)
    proven = "put, get, list and delete" if ready.may_delete else "put, get and list"
    kind = "encrypted" if plan.encrypted else "not encrypted"
    output.say(f"{settings.store} works ({proven}), and is {kind}.")
    if not ready.may_delete:
        output.warn(CANT_DELETE)
    if plan.encrypted:
        output.say(f"Its key is in {ready.saved_key or settings.key_file}.")
        if plan.is_new:
            output.say(_ABOUT_THE_KEY)
    if settings.store.startswith("s3://") and "AWS_ACCESS_KEY_ID" in os.environ:
        output.warn(
            "A service won't inherit this shell's AWS_ACCESS_KEY_ID, and the config holds no "
            "credentials. For a service, put them in ~/.aws/credentials."
        )


def _write_config(settings: Settings, plan: Plan) -> None:
    if plan.changes:
        init.write_config(settings, plan.changes)
        output.say(f"Set {', '.join(plan.changes)} in {settings.config_file}.")


def _list_projects(host: Host) -> None:
    projects = init.unsent_projects(host)
    if not projects:
        output.say(f"No session in {host.claude.projects} is waiting to be uploaded.")
        return
    output.say("These projects will be uploaded. `exclude` in the config leaves one out.")
    rows = [
        (project, str(len(work)), output.size(sum(item.unsent_bytes for item in work)))
        for project, work in projects.items()
    ]
    output.print_table(("PROJECT", "SESSIONS", "SIZE"), rows, shrink=("PROJECT",))
