"""Options that several commands take."""

import click

from kgen.families import FAMILIES
from kgen.targets import TARGET_NAMES

TARGET = click.Choice(TARGET_NAMES, case_sensitive=False)

family_option = click.option(
    "--family", type=click.Choice(list(FAMILIES), case_sensitive=False), help="Only this family."
)
