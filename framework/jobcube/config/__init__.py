"""Settings, merged from their files."""

from jobcube.config.model import Config

__all__ = ["Config"]
