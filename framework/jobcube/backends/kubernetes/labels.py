"""The labels and annotations by which objects are traced back to runs, attempts and replicas."""

RUN = "jobcube.io/run"
ATTEMPT = "jobcube.io/attempt"  # `Attempt.name`.
ROLE = "jobcube.io/role"
HELPER = "jobcube.io/helper"  # On a pod that only moves workspace files.

# Annotations, because their values are not valid labels.
STEP = "jobcube.io/step"
PIPELINE = "jobcube.io/pipeline"
USER = "jobcube.io/user"
QUEUE = "jobcube.io/queue"
GPU_TYPE = "jobcube.io/gpu-type"
GPUS = "jobcube.io/gpus"  # The cards of the whole attempt.
