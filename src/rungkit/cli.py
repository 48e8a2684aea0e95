"""The `rungkit` command: finds each subcommand in `rungkit.commands`."""

import gc
import importlib
import os
import pkgutil

import click

from rungkit import __version__, commands
from rungkit.errors import RungkitError


class Commands(click.Group):
    """A module `commands/NAME.py` defines `command`. A trailing underscore frees a Python keyword."""

    @staticmethod
    def _modules() -> dict[str, str]:
        names = (module.name for module in pkgutil.iter_modules(commands.__path__))
        return {name.rstrip("_"): name for name in names if not name.startswith("_")}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = self._modules().get(cmd_name)
        return importlib.import_module(f"rungkit.commands.{module}").command if module else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise RungkitError(f"{place}{error.strerror or error}") from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rungkit")
@click.pass_context
def main(context: click.Context) -> None:
    """Measure what a GPU power limit or setting costs, and publish a page that readers can re-check."""
    if context.invoked_subcommand != "bench":  # which must hand its servers the environment as it was
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # a thread per core is slow to start, and never used
        gc.set_threshold(200_000)  # a kit is many small objects that all stay alive
