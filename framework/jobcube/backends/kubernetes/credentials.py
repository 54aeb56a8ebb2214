"""Where the cluster is and who we are there: the kubeconfig, else the pod's service account."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from jobcube.errors import InvalidInput, needs_extra, suggest

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Credentials(Struct, frozen=True):
    server: str
    headers: dict[str, str]
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None


def locate(context: str | None) -> tuple[str | None, str]:
    """The context in force (None inside a pod) and its namespace."""
    if _in_cluster(context):
        with _reading("the pod's service account"):
            return None, _POD_NAMESPACE.read_text().strip()
    with _reading(f"the kubeconfig {_kubeconfig()}") as config:
        merged = config.kube_config.KubeConfigMerger(_kubeconfig()).config
        contexts = {entry["name"]: entry.value["context"] for entry in merged["contexts"].value}
        name = context or merged.safe_get("current-context")
        if not name:
            raise InvalidInput("the kubeconfig has no current context; set kubernetes.context")
        if name not in contexts:
            raise InvalidInput(f"the kubeconfig has no context '{name}'{suggest(name, contexts)}")
        return name, contexts[name].get("namespace") or "default"


def load(context: str | None) -> Credentials:
    """Read the credentials afresh. This blocks, since it may run an exec plugin."""
    in_cluster = _in_cluster(context)
    with _reading("the pod's service account" if in_cluster else f"the kubeconfig {_kubeconfig()}") as config:
        found = config.kube_config.Configuration()
        if in_cluster:
            config.load_incluster_config(found)
        else:
            config.load_kube_config(_kubeconfig(), context, found)
        tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
        # The authorities of many clusters do not pass this default.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not found.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if found.cert_file:
            tls.load_cert_chain(found.cert_file, found.key_file)
        headers = {entry["key"]: entry["value"].strip() for entry in found.auth_settings().values()}
        return Credentials(found.host, headers, tls, found.tls_server_name, _proxy(found))


def _proxy(found: Any) -> str | None:
    from requests.utils import should_bypass_proxies

    proxy: str | None = found.proxy
    return None if not proxy or should_bypass_proxies(found.host, found.no_proxy) else proxy


def _kubeconfig() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def _in_cluster(context: str | None) -> bool:
    if any(Path(path).expanduser().is_file() for path in _kubeconfig().split(os.pathsep)):
        return False
    if context is None and "KUBERNETES_SERVICE_HOST" in os.environ:
        return True
    raise InvalidInput(
        f"there is no kubeconfig at {_kubeconfig()}; point KUBECONFIG at one, or run with --backend local"
    )


@contextmanager
def _reading(source: str) -> Iterator[Any]:
    with needs_extra("kubernetes"):
        from kubernetes import config
    import yaml

    try:
        yield config
    except (config.ConfigException, yaml.YAMLError, OSError, ValueError, KeyError, TypeError) as error:
        raise InvalidInput(f"cannot use {source}: {error}") from error
