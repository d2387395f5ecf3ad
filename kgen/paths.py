"""Where the templates, the default matrix and the generated code are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

# A wheel holds both folders inside the package; a checkout holds them beside it.
ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent
IN_CHECKOUT = ROOT != _PACKAGE

TEMPLATES = ROOT / "templates"
GENERATED = ROOT / "generated"
DEFAULT_MATRIX = _PACKAGE / "matrix.toml"
