{{- define "railwatch.image" -}}
{{ required "set image.repository to where you pushed Railwatch's image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "railwatch.audience" }}railwatch-enrollment{{ end }}

{{- define "railwatch.monitorHost" }}{{ .Release.Name }}-monitor.{{ .Release.Namespace }}.svc{{ end }}

{{- define "railwatch.brokerHost" }}{{ .Release.Name }}-broker.{{ .Release.Namespace }}.svc{{ end }}

{{- define "railwatch.brokerUrl" -}}
{{ .Values.broker.url | default (printf "mqtts://%s:8883" (include "railwatch.brokerHost" .)) }}
{{- end }}

{{- /* The names in the broker's certificate, as a JSON list. localhost is for port-forward. */}}
{{- define "railwatch.brokerHosts" -}}
{{- if .Values.broker.url -}}
{{ regexReplaceAll "^mqtts://\\[?|\\].*$|:[0-9]+$" .Values.broker.url "" | list | toJson }}
{{- else -}}
{{ list (include "railwatch.brokerHost" .) "localhost" .Values.external.host | compact | toJson }}
{{- end }}
{{- end }}

{{- define "railwatch.probeNamespace" -}}
{{- $name := .Values.probes.namespace | default (printf "%s-probes" .Release.Name) }}
{{- if eq $name .Release.Namespace }}
{{- fail "probes.namespace must differ from the release's: whoever can create a pod there can be any node" }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "railwatch.probePriorityClass" -}}
{{ .Values.probes.priorityClassName | default (printf "%s-probe" .Release.Name) }}
{{- end }}

{{- /* These two take a list of the context and a component. */}}
{{- define "railwatch.selector" -}}
app.kubernetes.io/name: railwatch
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "railwatch.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "railwatch.selector" . | nindent 2 }}
{{- end }}
