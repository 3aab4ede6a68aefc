"""``sessync doctor``"""

import sys

import click
from msgspec.structs import asdict

from sessync.cli import options, output
from sessync.service.doctor import Level, diagnose
from sessync.text import plain

_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.FAILED: "red"}


@click.command("doctor")
@options.json_option
@options.store_options
def command(as_json: bool) -> None:
    """Check the config, store, key, permissions, watch limits, service, hooks and shell function.

    Each problem comes with its remedy. Exits 1 if a check failed, and 0 if there are only warnings.
    """
    results = []
    for name, finding in diagnose(options.settings):
        results.append({"check": name, **asdict(finding)})
        if not as_json:
            level = click.style(finding.level.ljust(9), _COLOURS[finding.level])
            click.echo(f"{level}{name:<10}{plain(finding.detail)}")
            if finding.remedy:
                click.echo(f"{'':<19}{plain(finding.remedy)}")
    if as_json:
        output.print_json(results)
    if any(result["level"] is Level.FAILED for result in results):
        sys.exit(1)
