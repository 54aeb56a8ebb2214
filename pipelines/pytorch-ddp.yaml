# Trains one network on three nodes with DistributedDataParallel. Locally it needs `pip install torch`.
name: pytorch-ddp
params:
  epochs: 30
  workers: 3
files: [training/ddp.py]
steps:
  train:
    template: pytorch_distributed_train_k8s
    args:
      command: python training/ddp.py --epochs {{ params.epochs }}
      num_worker: "{{ params.workers }}"
    resources: {cpu: 0.5, memory: 1G}
    retries: 2  # Each one continues from the last checkpoint.
    outputs: {first_loss: number, loss: number, resumed_from: integer}
