{{- $this := list . "agent" }}
{{- $agent := .Values.agent }}
# No role is bound to this account. Its tokens only prove which node a pod is on.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "railwatch.metadata" $this | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "railwatch.metadata" $this | nindent 2 }}
data:
  railwatch.toml: |
    {{- include "railwatch.agentConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "railwatch.metadata" $this | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "railwatch.selector" $this | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ $agent.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "railwatch.selector" $this | nindent 8 }}
      annotations:
        checksum/config: {{ include "railwatch.agentConfig" . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: agent
        {{- with $agent.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "railwatch.pod" $this | nindent 6 }}
      automountServiceAccountToken: false
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- with $agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- $selector := deepCopy $agent.nodeSelector }}
      {{- if $agent.stopForDriverUpgrades }}
      {{- $_ := set $selector "nvidia.com/gpu.deploy.client" "true" }}
      {{- end }}
      nodeSelector: {{ toJson $selector }}
      # A node that is tainted needs its agent most.
      tolerations:
        - operator: Exists
      securityContext: {runAsUser: 0, runAsGroup: 0}
      initContainers:
        - {{ include "railwatch.enroll" (list . "/identity" "[$(NODE_NAME)]") | indent 10 | trim }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
      containers:
        - name: agent
          {{- include "railwatch.containerImage" . | nindent 10 }}
          # Through its first process, the agent sees the host's /sys, /proc, /dev/kmsg and mounts. Unlike a
          # volume of the host's root, this keeps no file system from being unmounted.
          command: [railwatch-agent, --node=$(NODE_NAME), --ip=$(NODE_IP), --root=/proc/1/root]
          args: {{ toJson $agent.extraArgs }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: RAILWATCH_CONFIG, value: /etc/railwatch/agent/railwatch.toml}
            # NVIDIA's runtime then adds the driver's libraries, and no GPU is allocated.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "utility,compute"}
            {{- with $agent.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: agent, containerPort: {{ $agent.port }}}
          startupProbe:
            tcpSocket: {port: agent}
            periodSeconds: 2
            failureThreshold: 150
          {{- $sameDriver := list "sh" "-c" (.Files.Get "files/same-driver.sh") | toJson }}
          lifecycle:
            postStart: {exec: {command: {{ $sameDriver }}}}
          livenessProbe:
            exec: {command: {{ $sameDriver }}}
            periodSeconds: 15
            timeoutSeconds: 60
            failureThreshold: 2
          resources: {{ toJson $agent.resources }}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: config, mountPath: /etc/railwatch/agent, readOnly: true}
            - {name: trust, mountPath: /etc/railwatch/trust, readOnly: true}
            - {name: state, mountPath: /var/lib/railwatch-agent}
            - {name: job-socket, mountPath: /run/railwatch}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
            {{- with $agent.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-agent}}
        - {name: state, hostPath: {path: {{ quote $agent.stateDir }}, type: DirectoryOrCreate}}
        - {name: job-socket, hostPath: {path: /run/railwatch, type: DirectoryOrCreate}}
        # The folder, because the kubelet makes a new socket each time that it starts.
        - {name: pod-resources, hostPath: {path: {{ print $agent.kubeletDir "/pod-resources" | quote }}, type: Directory}}
        # NCCL needs more than a container's default of 64 MiB.
        - {name: shm, emptyDir: {medium: Memory}}
        {{- include "railwatch.enrollVolumes" (list . "ca.crt" "revoked.txt") | nindent 8 }}
        {{- with $agent.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
