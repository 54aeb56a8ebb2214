import pytest

from tests.support import write


@pytest.fixture
def bucket(minio, monkeypatch):
    """A new bucket, configured as the storage of local runs."""
    name = minio.bucket()
    write("jobcube.yaml", {"storage": {"bucket": name, "endpoint": minio.endpoint}})
    for variable, value in minio.credentials.items():
        monkeypatch.setenv(variable, value)
    return name
