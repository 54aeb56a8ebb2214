"""Settings, merged from their files."""

from jobcube.config.loader import load_config
from jobcube.config.model import Config
from jobcube.folders import config_files

__all__ = ["Config", "config_files", "load_config"]
