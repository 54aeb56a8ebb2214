description: Train a scikit-learn classifier and measure its accuracy
image: python:3.12-slim
env: {TASK_RESOURCE_CPU: 0.25, TASK_RESOURCE_MEMORY: 1G}
requires: [scikit-learn]
outputs: {accuracy: number}
