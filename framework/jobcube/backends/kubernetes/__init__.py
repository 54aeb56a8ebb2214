"""Steps as Jobs on a Kubernetes cluster."""
