{{- $this := list . "monitor" }}
{{- $monitor := .Values.monitor }}
{{- define "railwatch.authority" -}}
{{ include "railwatch.containerImage" . }}
resources:
  requests: {cpu: 10m, memory: 96Mi}
securityContext:
  {{- include "railwatch.unprivileged" . | nindent 2 }}
volumeMounts:
  - {name: config, mountPath: /etc/railwatch, readOnly: true}
  - {name: state, mountPath: /var/lib/railwatch}
  - {name: authority-tmp, mountPath: /tmp}
{{- end }}
# The authority fills this in. The chart holds no key or certificate, so rendering it again changes none.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "railwatch.metadata" (list . "trust") | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "railwatch.metadata" $this | nindent 2 }}
data:
  railwatch.toml: {{ include "railwatch.monitorConfig" . | b64enc }}
  authority.json: {{ include "railwatch.authoritySettings" . | b64enc }}
{{- include "railwatch.claim" $this }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "railwatch.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "railwatch.selector" $this | nindent 4 }}
  # Pods can enroll while the monitor's own container is failing.
  publishNotReadyAddresses: true
  ports:
    - {name: monitor, port: 7444, targetPort: monitor}
    - {name: enrollment, port: 7447, targetPort: enrollment}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "railwatch.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "railwatch.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "railwatch.selector" $this | nindent 8 }}
      annotations:
        checksum/config: {{ print (include "railwatch.monitorConfig" .) (include "railwatch.authoritySettings" .) | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: monitor
        {{- with $monitor.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "railwatch.serverPod" $this | nindent 6 }}
      initContainers:
        - name: prepare
          command: [railwatch-authority, prepare]
          {{- include "railwatch.authority" . | nindent 10 }}
      containers:
        - name: monitor
          {{- include "railwatch.containerImage" . | nindent 10 }}
          command: [railwatch-monitor]
          args: {{ toJson $monitor.extraArgs }}
          env:
            - {name: RAILWATCH_CONFIG, value: /etc/railwatch/railwatch.toml}
            {{- with $monitor.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: monitor, containerPort: 7444}
          startupProbe:
            tcpSocket: {port: monitor}
            periodSeconds: 2
            failureThreshold: 900
          resources: {{ toJson $monitor.resources }}
          securityContext:
            {{- include "railwatch.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/railwatch, readOnly: true}
            # Not the whole volume, which has the CA's key.
            - {name: state, mountPath: /var/lib/railwatch/monitor, subPath: monitor}
            - {name: tmp, mountPath: /tmp}
            {{- with $monitor.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        - name: authority
          command: [railwatch-authority, serve]
          ports:
            - {name: enrollment, containerPort: 7447}
          {{- include "railwatch.authority" . | nindent 10 }}
      volumes:
        - {name: config, secret: {secretName: {{ .Release.Name }}-monitor}}
        - {name: state, persistentVolumeClaim: {claimName: {{ include "railwatch.claimName" $this }}}}
        - {name: tmp, emptyDir: {}}
        # In memory, because a person's new key passes through it.
        - {name: authority-tmp, emptyDir: {medium: Memory}}
        {{- with $monitor.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
