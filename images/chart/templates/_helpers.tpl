{{- define "jobcube.name" -}}
{{ ternary .Release.Name (printf "%s-jobcube" .Release.Name) (contains "jobcube" .Release.Name) | trunc 45 | trimSuffix "-" }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "jobcube.labels" -}}
app.kubernetes.io/name: jobcube
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "jobcube.podSecurity" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
fsGroup: 10001
fsGroupChangePolicy: OnRootMismatch
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "jobcube.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}
