description: Copy files and folders between the workspace, S3, HTTP and anything else that fsspec reaches
image: python:3.12-slim
requires: [fsspec, s3fs, aiohttp]
env: {JOBCUBE_USES: storage}
outputs: {path: string, files: integer, bytes: integer}
examples:
  - {source: README.md, destination: copies/, checksum: sha256}
