# All that jobcube needs, in one namespace. It reads no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: jobcube
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, delete]
  # `create` is only for dry runs, which show whether HAMi's webhook is at work.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # For the cache, downloads, large `files`, large logs and the results of brief steps.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, list, patch, delete]
  # To say why a step waits, or could never start.
  - apiGroups: [""]
    resources: [events, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # For services.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, get, list, watch, update, delete]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list, delete]
  - apiGroups: [serving.knative.dev]
    resources: [services]
    verbs: [create, get, list, watch, update, delete]
  # The rest is for distributed training. Services need the first too.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [kubeflow.org]
    resources: [tfjobs, pytorchjobs]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, get, list, patch, delete]
