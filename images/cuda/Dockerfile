# A base for templates that use GPUs: CUDA, cuDNN and Python, with jobcube_launcher on its path.
#   docker build --build-context jobcube=. -t jobcube-cuda:1 images/cuda
ARG BASE_IMAGE=nvidia/cuda:12.8.1-cudnn-runtime-ubuntu24.04
FROM ${BASE_IMAGE}
RUN command -v pip || { \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
            ca-certificates python3-pip python-is-python3 \
        && rm -rf /var/lib/apt/lists/*; }
COPY --from=jobcube framework/jobcube/runtime/jobcube_launcher.py /opt/jobcube/
# Only the device plugin should make cards visible; the base asks for all of them.
ENV NVIDIA_VISIBLE_DEVICES=void NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV PYTHONPATH=/opt/jobcube PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_BREAK_SYSTEM_PACKAGES=1
