"""The command line. A command's module is imported only when it runs, which keeps start-up short."""

import gc
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from jobcube.cli.options import config_option, server_option
from jobcube.errors import JobcubeError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# name: (module, summary). The module has a click command of that name.
COMMANDS = {
    "run": ("start", "Run a pipeline."),
    "validate": ("checks", "Report every mistake in a pipeline."),
    "graph": ("checks", "Draw a pipeline's steps."),
    "render": ("render", "Print the Kubernetes manifests of a pipeline."),
    "runs": ("reports", "List runs."),
    "status": ("reports", "Show a run's steps."),
    "logs": ("reports", "Print or follow a run's logs."),
    "cancel": ("control", "Stop a run."),
    "resume": ("start", "Rerun what did not succeed."),
    "download": ("control", "Copy files out of a run's workspace."),
    "clean": ("control", "Delete finished runs and what they left."),
    "service": ("service", "List and delete services."),
    "template": ("template", "List, run, write and build templates."),
    "launch": ("launch", "Submit a training job from inside a pod, for cube-studio or Argo."),
    "import": ("importing", "Convert cube-studio templates and pipelines."),
    "gpu": ("gpu", "Manage GPU types, and explain whether a pod fits."),
    "queue": ("queue", "Show who holds and who waits."),
    "doctor": ("doctor", "Check the cluster, Redis and storage."),
    "serve": ("serve", "Start the team server."),
    "token": ("serve", "Create, list and revoke the server's tokens."),
    "schedule": ("schedule", "Have the server run pipelines at set times."),
}


class Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As a program. Looking for cycles among freshly imported modules is a sixth of a short run."""
        gc.set_threshold(100_000)
        try:
            return super().__call__(*args, **kwargs)
        finally:
            gc.freeze()  # The interpreter would look once more on its way out.

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        names = [name for name in COMMANDS if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=COMMANDS[name][1]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except JobcubeError as error:
            click.echo(str(error), err=True)
            sys.exit(error.exit_code)
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:
            click.echo(str(error), err=True)
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jobcube")
@server_option
@config_option
def main() -> None:
    """Run job templates and pipelines on this machine or on Kubernetes."""
