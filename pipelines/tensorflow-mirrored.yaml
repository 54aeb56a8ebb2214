# Trains one network on three workers with MultiWorkerMirroredStrategy. Locally it needs
# Python 3.14 and `pip install tensorflow 'numpy<2.6'`.
name: tensorflow-mirrored
params:
  epochs: 30
  workers: 3
files: [training/mirrored.py]
steps:
  train:
    template: tf_distributed_train_k8s
    args:
      command: python training/mirrored.py --epochs {{ params.epochs }}
      num_worker: "{{ params.workers }}"
    resources: {cpu: 0.5, memory: 1G}
    retries: 2  # Each one continues from the last checkpoint.
    outputs: {first_loss: number, loss: number, resumed_from: integer}
