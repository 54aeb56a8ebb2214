"""A cluster's nodes and cards."""

from jobcube.scheduling.sites.kubernetes.doctor import diagnose
from jobcube.scheduling.sites.kubernetes.holders import has_ended
from jobcube.scheduling.sites.kubernetes.site import open_site

__all__ = ["diagnose", "has_ended", "open_site"]
