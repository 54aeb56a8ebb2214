"""Settings, merged from their files."""

from jobcube.config.loader import config_files, load_config
from jobcube.config.model import Config

__all__ = ["Config", "config_files", "load_config"]
