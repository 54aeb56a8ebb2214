ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}
RUN pip install --no-cache-dir scikit-learn
COPY --from=jobcube framework/jobcube/runtime/jobcube_launcher.py /opt/template/
COPY launcher.py schema.json /opt/template/
ENTRYPOINT ["python", "/opt/template/launcher.py"]
