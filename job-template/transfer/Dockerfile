#   jobcube template build transfer
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}
RUN pip install --no-cache-dir fsspec s3fs aiohttp
COPY --from=jobcube framework/jobcube/runtime/jobcube_launcher.py /opt/jobcube/
ENV PYTHONPATH=/opt/jobcube PYTHONUNBUFFERED=1
COPY . /opt/template/
ENTRYPOINT ["python3", "/opt/template/launcher.py"]
