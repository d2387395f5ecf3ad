"""The `kgen` command."""

from typing import Any

import click

from kgen.cli.build import build, cache
from kgen.cli.generate import generate
from kgen.cli.inspect import info, list_rows, show
from kgen.cli.model import export
from kgen.cli.verify import verify
from kgen.errors import BuildError, CudaError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except (ValueError, OSError, ModuleNotFoundError, BuildError, CudaError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, commands=[generate, list_rows, show, info, verify, build, cache, export])
@click.version_option(package_name="kgen")
def main() -> None:
    """Generate, build, inspect and verify inference kernels."""
