# Build it from images/server, and push it where the cluster can pull it.
image: ""
imagePullSecrets: []

# A ReadWriteMany claim in this namespace, for the files of runs.
workspaceClaim: ""

# The server's own volume: its database, logs and submitted files. SQLite needs a disk, not NFS.
state:
  size: 20Gi
  storageClass: null
  existingClaim: ""

# Each entry has a `type`, and any key of `gpu_types` in the settings.
gpu:
  types: []
  # - type: NVIDIA-V100-16GB
  #   queue: gpu-queue-v100
  #   max_concurrent: 1
  #   node_selector: {nvidia.com/gpu.product: Tesla-V100-SXM2-16GB}

# Merged over what the chart sets. Any key of jobcube's settings: queues, users, storage, serve.policy, redis.
settings:
  serve:
    retention: 30d

# A Redis of the chart's own. For one that exists already, set `settings.redis` to its URL instead.
redis:
  enabled: false
  image: redis:7-alpine
  password: "" # Default: drawn at install, and kept by upgrades.
  existingClaim: ""

rbac:
  readNodes: true # To refuse steps that no node can hold, and to count cards.
  readAllPods: false # To see which cards pods of other namespaces hold. It shows their specs too.

service:
  type: ClusterIP
  port: 80

resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 2Gi}
envFrom: [] # Such as the Secret with the S3 credentials.
nodeSelector: {}
tolerations: []
