description: Split one of scikit-learn's data sets into a training part and a test part
image: python:3.12-slim
# Small on purpose, to fit on any cluster, so no better size is suggested.
env: {TASK_RESOURCE_CPU: 0.25, TASK_RESOURCE_MEMORY: 1G, NO_RESOURCE_CHECK: "true"}
requires: [scikit-learn]
outputs: {train_rows: integer, test_rows: integer}
examples: [{dataset: wine}]
