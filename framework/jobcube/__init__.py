"""Job templates and pipelines that run unchanged on a laptop and on a shared GPU cluster."""
