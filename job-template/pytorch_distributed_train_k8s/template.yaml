description: Distributed PyTorch training, with python or torchrun
kind: pytorchjob
image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
env:
  NO_RESOURCE_CHECK: "true"
  TASK_RESOURCE_CPU: 2
  TASK_RESOURCE_MEMORY: 4G
  TASK_RESOURCE_GPU: 0
examples:
  - {command: 'echo "rank $RANK of $WORLD_SIZE"', num_worker: 2, nproc_per_node: 2}
