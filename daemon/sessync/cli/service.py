"""``sessync service``"""

import os

import click

from sessync.cli import options, output
from sessync.service.loop.denied_folders import DENIED
from sessync.service.setup.confirm import confirm, require_no_other_daemon
from sessync.service.setup.environment import Environment
from sessync.service.setup.managers import config_dir_flags, service_for
from sessync.settings import Settings

# Each flag, its setting, and the variables that stand for it.
_CHOICES = {
    "config": ("config_file", "SESSYNC_CONFIG"),
    "store": ("store", "SESSYNC_STORE"),
    "key-file": ("key_file", "SESSYNC_KEY_FILE"),
    "agent-claude-dir": ("agent_claude_dir", "SESSYNC_AGENT_CLAUDE_DIR"),
    "endpoint": ("endpoint", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "region": ("region", "AWS_REGION", "AWS_DEFAULT_REGION"),
    "profile": ("profile", "AWS_PROFILE"),
}


@click.group("service")
@options.store_options
def command() -> None:
    """Run the daemon as a user service: under systemd, or launchd on macOS."""


@command.command("install")
@options.dry_run_option
@options.store_options
def install(dry_run: bool) -> None:
    """Write the service's file, start it, and confirm that it reaches the store.

    Choices made here by flag or variable, such as --store, are written into it, and so are PATH,
    proxies and CA bundles. Secrets are not.
    """
    settings = options.settings_to_record()
    service = service_for(settings)
    argv = [options.executable(), "daemon", *config_dir_flags(settings), *_flags(settings)]
    env = Environment.of(os.environ)
    if env.private:
        output.say(
            f"The proxy's password in {', '.join(env.private)} stays out of the service's file. "
            f"It goes in {service.private_path}, which only you can read."
        )
    if settings.key:
        output.warn("The service won't see SESSYNC_KEY. Save the key with `sessync key import`.")
    if settings.store.startswith("s3://") and "AWS_ACCESS_KEY_ID" in os.environ:
        output.warn(
            "The service won't see this shell's AWS keys. Put them in ~/.aws/credentials, "
            "or name a profile with --profile."
        )
    if dry_run:
        output.say(f"Would write this to {service.path}, then enable and start it:")
        click.echo(service.render(argv, env), nl=False)
        return
    service.require_manager()
    require_no_other_daemon(settings, service)
    service.install(argv, env)
    output.say(f"Installed and started {service.path}. Its log is in {service.where_logs_are}.")
    if status := confirm(settings, service):
        output.say(f"It reaches {settings.store}.")
        for warning in status["warnings"]:
            output.warn(warning)
    else:
        output.warn(
            "Can't tell yet whether it reaches the store. Run `sessync doctor` in a minute."
        )


@command.command("uninstall")
@options.dry_run_option
@options.store_options
def uninstall(dry_run: bool) -> None:
    """Stop the service and remove its file. Sessions and the store stay."""
    service = service_for(options.settings())
    if not service.path.exists():
        output.say("No service is installed for this config dir.")
    elif dry_run:
        output.say(f"Would stop and remove {service.path}.")
    else:
        service.uninstall()
        options.open_host().db.clear_fact(DENIED)
        output.say(f"Stopped and removed {service.path}.")


def _flags(settings: Settings) -> list[str]:
    """What the config file sets is left to it, so that editing it and reloading works."""
    given = {name.replace("_", "-"): text for name, text in options.given_flags().items()}
    chosen = [
        f"--{flag}={value}"
        for flag, (setting, *variables) in _CHOICES.items()
        if flag in given or os.environ.keys() & variables
        if (value := getattr(settings, setting))
    ]
    return chosen + [f"--{flag}={given[flag]}" for flag in sorted(given) if flag.startswith("log-")]
