description: Run a Jupyter notebook with parameters, and keep it as .ipynb and HTML
image: python:3.12-slim
requires: [papermill, nbconvert, ipykernel]
requires_with_storage: [s3fs]
env: {JOBCUBE_USES: storage callback}
outputs: {notebook: string, html: string}
examples:
  - {notebook: example.ipynb, parameters: {limit: 100}}
