# The team server. images/chart installs it.
#   docker build --build-context jobcube=. -t jobcube-server:0.1.0 images/server
ARG BASE_IMAGE=python:3.14-slim
FROM ${BASE_IMAGE}
RUN --mount=type=bind,from=jobcube,target=/src pip install --no-cache-dir '/src[kubernetes,redis,s3,server]' \
    && mkdir -m 1777 /state
ENV JOBCUBE_HOME=/state/jobcube HOME=/tmp PYTHONUNBUFFERED=1
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["jobcube"]
CMD ["serve", "--host", "0.0.0.0"]
