"""Moves a private workspace to and from S3, inside a step's pod:  pod_storage.py get|put KEY [SINCE_FILE]

It runs in the user's image, so it keeps to the standard library of Python 3.6.
"""

import hashlib
import hmac
import os
import shutil
import sys
import tarfile
import tempfile
import time
import urllib.parse
import urllib.request

_TRIES = 3


def signed(method: str, key: str) -> urllib.request.Request:
    """A request with AWS's signature version 4."""
    setting = {
        name[len("JOBCUBE_S3_") :]: value for name, value in os.environ.items() if "JOBCUBE_S3_" in name
    }
    region = setting.get("AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = setting.get("ENDPOINT") or f"https://s3.{region}.amazonaws.com"
    url = urllib.parse.urlsplit(f"{endpoint.rstrip('/')}/{urllib.parse.quote(setting['FOLDER'] + '/' + key)}")
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"host": url.netloc, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now}
    if setting.get("AWS_SESSION_TOKEN"):
        headers["x-amz-security-token"] = setting["AWS_SESSION_TOKEN"]
    names, scope = ";".join(headers), f"{now[:8]}/{region}/s3/aws4_request"
    lines = [method, url.path, "", *(f"{name}:{value}" for name, value in headers.items())]
    digest = hashlib.sha256("\n".join([*lines, "", names, "UNSIGNED-PAYLOAD"]).encode()).hexdigest()
    signature = f"AWS4{setting['AWS_SECRET_ACCESS_KEY'].strip()}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{digest}"):
        signature = hmac.new(signature, part.encode(), hashlib.sha256).digest()
    credential = f"{setting['AWS_ACCESS_KEY_ID'].strip()}/{scope}"
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={signature.hex()}"
    )
    return urllib.request.Request(url.geturl(), headers=headers, method=method)


def get(key: str) -> None:
    """To stdout. Only a complete copy ends with status 0."""
    with urllib.request.urlopen(signed("GET", key), timeout=30) as reply:
        shutil.copyfileobj(reply, sys.stdout.buffer, 1 << 20)
        if reply.length:
            raise OSError("the connection was cut")


def put(key: str, since_file: str) -> None:
    """An archive of the workspace's files that are newer than `since_file`, if there are any."""
    workspace, since = os.environ["JOBCUBE_WORKSPACE"], os.stat(since_file).st_ctime_ns
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(workspace) for name in names)
    changed = [path for path in paths if os.lstat(path).st_ctime_ns >= since]
    if not changed:
        return
    with tempfile.TemporaryFile(dir=os.path.dirname(workspace)) as spool:
        with tarfile.open(fileobj=spool, mode="w") as archive:
            for path in changed:
                archive.add(path, os.path.relpath(path, workspace))
        size = spool.tell()
        for attempt in range(1, _TRIES + 1):
            spool.seek(0)
            request = signed("PUT", key)
            request.data = spool
            request.add_header("Content-Length", str(size))
            try:
                urllib.request.urlopen(request, timeout=30).close()
                return
            except OSError:
                if attempt == _TRIES:
                    raise
                time.sleep(attempt)


if __name__ == "__main__":
    try:
        if sys.argv[1] == "get":
            get(sys.argv[2])
        else:
            put(sys.argv[2], sys.argv[3])
    except KeyError as error:
        sys.exit(f"the Secret of storage.secret has no {error}")
    except OSError as error:
        sys.exit(str(error))
