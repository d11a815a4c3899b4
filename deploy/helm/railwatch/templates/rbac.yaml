{{- $this := list . "monitor" }}
{{- /* A role and its binding. It takes the context, the namespace ("" for the cluster) and a suffix. The rules follow it. */}}
{{- define "railwatch.role" }}
{{- $ := index . 0 }}
{{- $namespace := index . 1 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $name := printf "%s-%s" $.Release.Name (index . 2) }}
{{- $metadata := dict "name" $name "labels" (include "railwatch.selector" (list $ "monitor") | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-monitor, namespace: {{ $.Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "railwatch.metadata" $this | nindent 2 }}
{{ include "railwatch.role" (list . "" "monitor") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- if .Values.drain }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
{{ include "railwatch.role" (list . "default" "events") }}
# A node has no namespace, so its Events are in this one.
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{ include "railwatch.role" (list . (include "railwatch.probeNamespace" .) "probes") }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
{{ include "railwatch.role" (list . .Release.Namespace "trust") }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ .Release.Name }}-trust], verbs: [get, patch]}
