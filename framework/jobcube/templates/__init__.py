"""Find templates, and check the arguments that they are given."""

from jobcube.templates.catalogue import BUILT_IN, Catalogue, search_paths
from jobcube.templates.folder import load_template
from jobcube.templates.model import Schema, Template

__all__ = ["BUILT_IN", "Catalogue", "Schema", "Template", "load_template", "search_paths"]
