"""`jobcube doctor`."""

import sys

import click

from jobcube.cli.options import (
    backend_option,
    config_option,
    current_config,
    json_option,
    print_json,
    print_table,
)
from jobcube.folders import state_home


@click.command()
@backend_option
@config_option
@json_option
def doctor(as_json: bool) -> None:
    """Check the cluster, rights, operator, HAMi, Redis and storage. Exits 1 if a check fails."""
    from jobcube.scheduling.doctor import diagnose

    checks = diagnose(current_config(), state_home())
    healthy = all(check.status != "failed" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": checks})
    else:
        print_table(
            ("CHECK", "STATUS", "DETAIL"), [(check.name, check.status, check.detail) for check in checks]
        )
    sys.exit(0 if healthy else 1)
