"""Asks the API server what the caller may do."""

from jobcube.backends.kubernetes.client import Client


async def may(client: Client, verb: str, group: str, resource: str, namespace: str) -> bool:
    """`resource` is written as in a Role, such as `pods/log`."""
    plural, _, part = resource.partition("/")
    about = {"verb": verb, "group": group, "resource": plural, "subresource": part, "namespace": namespace}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": about},
    }
    return bool((await client.create(review))["status"]["allowed"])
