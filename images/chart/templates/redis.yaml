{{- if .Values.redis.enabled }}
{{- $name := include "jobcube.name" . }}
{{- $labels := include "jobcube.labels" (list . "redis") }}
# It keeps the GPU types that administrators add, so it has a volume.
{{- if not .Values.redis.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-redis
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- if not (kindIs "invalid" .Values.state.storageClass) }}
  storageClassName: {{ .Values.state.storageClass | quote }}
  {{- end }}
  resources:
    requests: {storage: 1Gi}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-redis
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-redis
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}-redis
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/values: {{ toJson .Values.redis | sha256sum }}
    spec:
      automountServiceAccountToken: false
      securityContext: {{- include "jobcube.podSecurity" . | nindent 8 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          command: [redis-server, --dir, /data, --appendonly, "yes", --requirepass, $(PASSWORD)]
          env:
            - {name: PASSWORD, valueFrom: {secretKeyRef: {name: {{ $name }}, key: redis-password}}}
          startupProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 1
            failureThreshold: 300
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext: {{- include "jobcube.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.redis.existingClaim | default (printf "%s-redis" $name) }}
{{- end }}
