{{- if not .Values.broker.url }}
{{- $this := list . "broker" }}
# No role is bound to this account. Its tokens only prove that a pod is the broker.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "railwatch.metadata" $this | nindent 2 }}
automountServiceAccountToken: false
{{- include "railwatch.claim" $this }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "railwatch.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "railwatch.selector" $this | nindent 4 }}
  ports:
    - {name: broker, port: 8883, targetPort: broker}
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
        kubectl.kubernetes.io/default-container: broker
        {{- with .Values.broker.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "railwatch.serverPod" $this | nindent 6 }}
      automountServiceAccountToken: false
      initContainers:
        - {{ include "railwatch.enroll" (list . "" (include "railwatch.brokerHosts" .)) | indent 10 | trim }}
      containers:
        - name: broker
          {{- include "railwatch.containerImage" . | nindent 10 }}
          command: [sh, -c]
          args:
            - |
              # Each client takes a descriptor.
              ulimit -n "$(ulimit -H -n)"
              cd /etc/mosquitto/railwatch
              # The kubelet moves this link when the ACL or the CRL changes, and SIGHUP makes Mosquitto read both.
              seen=$(readlink ..data)
              while sleep 2; do
                now=$(readlink ..data)
                [ "$now" = "$seen" ] || kill -HUP 1
                seen=$now
              done &
              exec mosquitto -c mosquitto.conf
          ports:
            - {name: broker, containerPort: 8883}
          startupProbe:
            tcpSocket: {port: broker}
            periodSeconds: 1
            failureThreshold: 300
          resources: {{ toJson .Values.broker.resources }}
          securityContext:
            {{- include "railwatch.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: trust, mountPath: /etc/mosquitto/railwatch, readOnly: true}
            - {name: state, mountPath: /var/lib/mosquitto}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: {{ include "railwatch.claimName" $this }}}}
        {{- include "railwatch.enrollVolumes" (list . "ca.crt" "revoked.txt" "acl" "crl.pem" "mosquitto.conf") | nindent 8 }}
{{- end }}
