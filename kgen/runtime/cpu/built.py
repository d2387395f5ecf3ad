"""A folder of libraries from `kgen build`, which serves where there is no compiler."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kgen.errors import BuildError
from kgen.runtime.cache import cache_root, entries_in, file_name, install, is_whole, require_trusted
from kgen.targets import TARGETS

_TARGET_SUFFIX = ".target"


@dataclass(frozen=True)
class BuiltFolder:
    """Beside each library, a file lists the keys of the bundles that it holds."""

    path: Path

    @classmethod
    def of_cache(cls, root: Path | None = None) -> "BuiltFolder":
        return cls((root or cache_root()) / "built")

    def create(self) -> None:
        self.path.mkdir(mode=0o755, parents=True, exist_ok=True)
        try:
            require_trusted(self.path)
        except PermissionError as error:
            raise BuildError(f"{self.path} would not be loaded from: {error}") from None

    def add(self, library: Path, keys: Collection[str]) -> None:
        copy = self.path / file_name(sorted(keys), ".so")
        install(library.read_bytes(), copy)
        copy.with_suffix(".keys").write_text("".join(f"{key}\n" for key in sorted(keys)))
        copy.with_suffix(".keys").chmod(0o644)

    def libraries(self, keys: Collection[str]) -> tuple[dict[str, Path], str]:
        """Those that it has, by key, and what to say of any others."""
        found: dict[str, Path] = {}
        try:
            if not self.path.exists():
                return found, ""
            require_trusted(self.path)
            for index in (entry for entry in entries_in(self.path.resolve()) if entry.suffix == ".keys"):
                held = set(keys).intersection(index.read_text(errors="replace").split())
                if held and is_whole(library := index.with_suffix(".so")):
                    require_trusted(library)
                    found |= dict.fromkeys(held, library)
        except OSError as error:
            return {}, f"{self.path} is not loaded from: {error}"
        return found, f"{self.path} lacks this kernel, or was built by another version of kgen"

    def note_target(self, target: str) -> None:
        self._mark(target).touch()

    @property
    def targets(self) -> list[str]:
        try:
            return [
                name for name in TARGETS if self._mark(name).is_file() and not self._mark(name).stat().st_size
            ]
        except OSError:
            return []

    @property
    def files(self) -> list[Path]:
        """What kgen has written there. The folder may also hold people's own files."""
        return [*map(self._mark, self.targets), *entries_in(self.path)]

    def _mark(self, target: str) -> Path:
        return self.path / f"{target}{_TARGET_SUFFIX}"
