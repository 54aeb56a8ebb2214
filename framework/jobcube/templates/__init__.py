"""Find templates, and check the arguments that they are given."""

from jobcube.templates.catalogue import BUILT_IN, Catalogue, search_paths
from jobcube.templates.folder import load_template
from jobcube.templates.model import Template
from jobcube.templates.validation import Schema

__all__ = ["BUILT_IN", "Catalogue", "Schema", "Template", "load_template", "search_paths"]
