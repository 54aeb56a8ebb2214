ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}
COPY launcher.sh schema.json /opt/template/
ENTRYPOINT ["sh", "/opt/template/launcher.sh"]
