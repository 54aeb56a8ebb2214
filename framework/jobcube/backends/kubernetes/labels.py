"""The labels and annotations by which objects are traced back to runs, attempts and replicas."""

MANAGED = {"app.kubernetes.io/managed-by": "jobcube"}
RUN = "jobcube.io/run"
ATTEMPT = "jobcube.io/attempt"  # `Attempt.name`.
ROLE = "jobcube.io/role"
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"

# Annotations, because their values are not valid labels.
STEP = "jobcube.io/step"
PIPELINE = "jobcube.io/pipeline"
USER = "jobcube.io/user"
QUEUE = "jobcube.io/queue"
GPU_TYPE = "jobcube.io/gpu-type"
HOLDER = "jobcube.io/holder"  # The `Attempt` as JSON, from which a queue that lost its data is rebuilt.
CONTAINER = "kubectl.kubernetes.io/default-container"  # The step's own, among any sidecars.

# Where the Job controller and the Training Operator write a replica's index.
JOB_INDEX = "batch.kubernetes.io/job-completion-index"  # An annotation.
OPERATOR_JOB = "training.kubeflow.org/job-name"  # A label.
OPERATOR_INDEX = "training.kubeflow.org/replica-index"  # A label.
