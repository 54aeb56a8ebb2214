apiVersion: v2
name: jobcube
description: The jobcube team server, which runs pipelines and notebooks on the cluster's GPUs
version: 0.1.0
appVersion: 0.1.0
