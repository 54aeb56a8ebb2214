{{- $name := include "jobcube.name" . }}
{{- $types := dict }}
{{- range .Values.gpu.types }}
{{- $_ := set $types (required "each of gpu.types needs a `type`" .type) (omit . "type") }}
{{- end }}
{{- $workspace := dig "kubernetes" "workspace" "" .Values.settings }}
{{- if not $workspace }}
{{- $workspace = printf "%s(pvc)" (required "set workspaceClaim to a ReadWriteMany claim for the files of runs" .Values.workspaceClaim) }}
{{- end }}
{{- $url := printf "http://%s.%s.svc:%v" $name .Release.Namespace .Values.service.port }}
{{- $settings := dict "backend" "kubernetes" "gpu_types" $types "kubernetes" (dict "workspace" $workspace) "serve" (dict "url" $url) }}
{{- $password := "" }}
{{- if .Values.redis.enabled }}
{{- $earlier := dig "data" "redis-password" "" (lookup "v1" "Secret" .Release.Namespace $name) | b64dec }}
{{- $password = .Values.redis.password | default $earlier | default (randAlphaNum 32) | toString }}
{{- $_ := set $settings "redis" (printf "redis://:%s@%s-redis:6379/0" (urlquery $password | replace "+" "%20") $name) }}
{{- end }}
# A Secret, since the URLs of Redis and of webhooks hold credentials.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "jobcube.labels" (list . "server") | nindent 4 }}
data:
  config.json: {{ mustMergeOverwrite $settings .Values.settings | toJson | b64enc }}
  {{- with $password }}
  redis-password: {{ b64enc . }}
  {{- end }}
