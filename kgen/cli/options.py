"""Options that several commands take."""

from pathlib import Path

import click

from kgen.families import FAMILIES
from kgen.paths import DEFAULT_MATRIX
from kgen.targets import TARGET_NAMES

TARGET = click.Choice(TARGET_NAMES, case_sensitive=False)

family_option = click.option(
    "--family", type=click.Choice(list(FAMILIES), case_sensitive=False), help="Only this family."
)

force_option = click.option(
    "--force", is_flag=True, help="Take over a folder that kgen wrote from another matrix or model."
)

matrix_option = click.option(
    "--matrix",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default=DEFAULT_MATRIX,
    help="The matrix file. Default: kgen's own.",
)
