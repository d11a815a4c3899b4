{{- with .Values.external }}
{{- if .host }}
# One address for both. A named port leads only to the pods that have a port of that name.
apiVersion: v1
kind: Service
metadata:
  {{- include "railwatch.metadata" (list $ "external") | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  type: {{ .type }}
  selector:
    app.kubernetes.io/name: railwatch
    app.kubernetes.io/instance: {{ $.Release.Name }}
  ports:
    {{- $ports := dict "monitor" .monitorPort }}
    {{- if not $.Values.broker.url }}{{ $_ := set $ports "broker" .brokerPort }}{{ end }}
    {{- range $name, $port := $ports }}
    - name: {{ $name }}
      port: {{ $port }}
      targetPort: {{ $name }}
      {{- if eq $.Values.external.type "NodePort" }}
      nodePort: {{ $port }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
