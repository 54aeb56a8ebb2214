description: Distributed TensorFlow training, with TF_CONFIG set for every replica
kind: tfjob
image: tensorflow/tensorflow:2.20.0-gpu
env:
  NO_RESOURCE_CHECK: "true"
  TASK_RESOURCE_CPU: 2
  TASK_RESOURCE_MEMORY: 4G
  TASK_RESOURCE_GPU: 0
examples:
  - {command: 'echo "$TF_CONFIG"', num_worker: 2}
