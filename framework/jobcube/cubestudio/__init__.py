"""Convert cube-studio's registrations, bare argument schemas and pipelines."""

from jobcube.cubestudio.importer import import_files
from jobcube.cubestudio.output import Imported

__all__ = ["Imported", "import_files"]
