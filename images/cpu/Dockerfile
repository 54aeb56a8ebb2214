# A base for templates that need no GPU: Python, with jobcube_launcher on its path.
#   docker build --build-context jobcube=. -t jobcube-cpu:1 images/cpu
ARG BASE_IMAGE=python:3.14-slim
FROM ${BASE_IMAGE}
COPY --from=jobcube framework/jobcube/runtime/jobcube_launcher.py /opt/jobcube/
ENV PYTHONPATH=/opt/jobcube PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 NVIDIA_VISIBLE_DEVICES=void
