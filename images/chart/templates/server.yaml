{{- $name := include "jobcube.name" . }}
{{- $labels := include "jobcube.labels" (list . "server") }}
{{- if not .Values.state.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-state
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- if not (kindIs "invalid" .Values.state.storageClass) }}
  storageClassName: {{ .Values.state.storageClass | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.state.size }}}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
# Unlike a Deployment, it never runs two servers at once, and its pod keeps its host name.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  podManagementPolicy: Parallel # So that an upgrade can replace a pod that bad settings keep from starting.
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/values: {{ toJson .Values | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false # They would set variables that begin with JOBCUBE_.
      securityContext: {{- include "jobcube.podSecurity" . | nindent 8 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: server
          image: {{ required "set image to one built from images/server" .Values.image | quote }}
          args: [serve, --host, 0.0.0.0, --port, "8000", --config, /settings/config.json]
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 30
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "jobcube.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: settings, mountPath: /settings, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          persistentVolumeClaim:
            claimName: {{ .Values.state.existingClaim | default (printf "%s-state" $name) }}
        - {name: settings, secret: {secretName: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
