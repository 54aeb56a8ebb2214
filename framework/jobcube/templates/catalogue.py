"""The templates that a pipeline can name."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from jobcube.config import Config
from jobcube.errors import NotFound, suggest
from jobcube.templates.folder import is_template, load_template
from jobcube.templates.model import Template

FOLDER = "job-template"
_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel; at the top of a checkout.
BUILT_IN = _PACKAGE / FOLDER if (_PACKAGE / FOLDER).is_dir() else _PACKAGE.parents[1] / FOLDER


def search_paths(base: Path | None, config: Config) -> list[Path]:
    """Where to look, in order, for a pipeline in the folder `base`."""
    beside = [base / FOLDER] if base else []
    # In a project laid out as `jobcube import` writes it, job-template/ stands next to pipelines/.
    above = [base.parent / FOLDER] if base and base.name == "pipelines" else []
    paths = (*beside, Path(FOLDER), *above, *map(Path, config.template_paths), BUILT_IN)
    return list(dict.fromkeys(Path(os.path.abspath(path)) for path in paths))


class Catalogue:
    """The first folder with a name wins. A template is read when first asked for, and then kept."""

    def __init__(self, search_paths: Iterable[Path]) -> None:
        self._search_paths = list(search_paths)
        self._loaded: dict[str, Template] = {}

    @cached_property
    def folders(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for path in self._search_paths:
            for folder in Path(path).glob("[!.]*"):
                if folder.name not in found and is_template(folder):
                    found[folder.name] = folder
        return dict(sorted(found.items()))

    def names(self) -> list[str]:
        return list(self.folders)

    def folder(self, name: str) -> Path:
        if name not in self.folders:
            raise NotFound(f"unknown template '{name}'{suggest(name, self.folders)}")
        return self.folders[name]

    def get(self, name: str) -> Template:
        if name not in self._loaded:
            self._loaded[str(name)] = load_template(self.folder(name))
        return self._loaded[name]
