#   jobcube template build notebook
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}
RUN pip install --no-cache-dir papermill nbconvert ipykernel s3fs
COPY --from=jobcube framework/jobcube/runtime/jobcube_launcher.py /opt/jobcube/
ENV PYTHONPATH=/opt/jobcube PYTHONUNBUFFERED=1
COPY . /opt/template/
ENTRYPOINT ["python3", "/opt/template/launcher.py"]
