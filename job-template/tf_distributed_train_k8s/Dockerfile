# The launcher container: it submits the training job, follows it and exits with its result.
#   jobcube template build tf_distributed_train_k8s
ARG BASE_IMAGE=python:3.14-slim
FROM ${BASE_IMAGE}
RUN --mount=type=bind,from=jobcube,target=/src pip install --no-cache-dir '/src[kubernetes]'
COPY . /opt/job-template/tf_distributed_train_k8s/
ENTRYPOINT ["jobcube", "launch", "/opt/job-template/tf_distributed_train_k8s"]
