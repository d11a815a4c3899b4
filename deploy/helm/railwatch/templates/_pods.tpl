{{- define "railwatch.containerImage" -}}
image: {{ include "railwatch.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "railwatch.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- /* What every pod has. It takes a list of the context and a component, as the next three do. */}}
{{- define "railwatch.pod" -}}
{{- $ := first . -}}
serviceAccountName: {{ $.Release.Name }}-{{ last . }}
enableServiceLinks: false
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with (index $.Values (last .)).priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- /* What the monitor's and the broker's pods have. */}}
{{- define "railwatch.serverPod" -}}
{{- $own := index (first .).Values (last .) -}}
{{ include "railwatch.pod" . }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {{ toJson $own.nodeSelector }}
affinity: {{ toJson $own.affinity }}
{{- /* The volume may tie the pod to a node that Railwatch drains, and only the monitor returns that node. */}}
tolerations: {{ append $own.tolerations (dict "key" "railwatch/drained" "operator" "Exists") | toJson }}
{{- end }}

{{- define "railwatch.claimName" -}}
{{ (index (first .).Values (last .)).storage.existingClaim | default (printf "%s-%s" (first .).Release.Name (last .)) }}
{{- end }}

{{- define "railwatch.claim" -}}
{{- $storage := (index (first .).Values (last .)).storage }}
{{- if not $storage.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "railwatch.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with $storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote $storage.size }}
{{- end }}
{{- end }}

{{- /* The init container that gets a certificate. It takes the context, the volume's path and the names. */}}
{{- define "railwatch.enroll" -}}
{{- $ := index . 0 -}}
name: enroll
{{ include "railwatch.containerImage" $ }}
command:
  - railwatch-enroll
  - --authority={{ include "railwatch.monitorHost" $ }}
  - --ca=/etc/railwatch/trust/ca.crt
  - --token=/run/enrollment/token
  - --dir=/identity{{ index . 1 }}
args: {{ index . 2 }}
resources:
  requests: {cpu: 10m, memory: 48Mi}
securityContext:
  {{- include "railwatch.unprivileged" . | nindent 2 }}
volumeMounts:
  - {name: state, mountPath: /identity}
  - {name: trust, mountPath: /etc/railwatch/trust, readOnly: true}
  - {name: token, mountPath: /run/enrollment, readOnly: true}
{{- end }}

{{- /* Its volumes. It takes the context and the files that the pod needs from the authority. */}}
{{- define "railwatch.enrollVolumes" -}}
{{- $ := first . -}}
# The API server refuses a token of this audience.
- name: token
  projected:
    sources:
      - serviceAccountToken: {path: token, audience: {{ include "railwatch.audience" $ }}, expirationSeconds: 600}
# With the files named, the kubelet starts the pod only after the authority has published them.
- name: trust
  configMap:
    name: {{ $.Release.Name }}-trust
    items:
      {{- range rest . }}
      - {key: {{ . }}, path: {{ . }}}
      {{- end }}
{{- end }}
