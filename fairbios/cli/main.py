"""The `fairbios` command: registers the subcommands and converts errors into messages."""

import gc
import logging
from importlib import import_module
from typing import Any

import click

from fairbios.cli import commands
from fairbios.errors import FairbiosError, translate_io_errors

GC_THRESHOLD = 500_000
# The modules in `commands`, in the workflow order in which `--help` lists them.
COMMAND_MODULES = (
    "demo",
    "import_tables",
    "build",
    "study",
    "run",
    "compare",
    "predict",
    "score",
    "audit",
    "abc_inputs",
    "debias",
    "gender_dimensions",
    "implicit_bias",
    "status",
    "export",
    "remove",
    "prune",
    "serve",
    "deploy",
)


class CommandGroup(click.Group):
    """A group that lists commands in registration order, and prints errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with translate_io_errors():
                return super().invoke(ctx)
        except FairbiosError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fairbios")
def main() -> None:
    """Rebuild Bias in Bios from Common Crawl, then measure and mitigate classifier bias.

    Start with `fairbios demo`, which runs offline. Then create a dataset with `import` (from
    tables) or `build` (from crawl files), and run `study` on it. `fairbios COMMAND --help` lists
    a command's options.
    """
    # The command owns its process. Library imports allocate millions of permanent objects, and
    # scanning them for garbage would take a fifth of the startup time.
    gc.set_threshold(GC_THRESHOLD)
    logger = logging.getLogger("fairbios")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


for module_name in COMMAND_MODULES:
    main.add_command(import_module(f"{commands.__name__}.{module_name}").command)
