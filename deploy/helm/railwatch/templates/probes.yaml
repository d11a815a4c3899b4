# The monitor may create pods here. Under this policy, that does not make it root on a node.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "railwatch.probeNamespace" . }}
  labels:
    pod-security.kubernetes.io/enforce: restricted
    {{- include "railwatch.selector" (list . "probes") | nindent 4 }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "railwatch.probePriorityClass" . }}
  labels:
    {{- include "railwatch.selector" (list . "probes") | nindent 4 }}
description: The pods that reserve nodes for Railwatch's probes. Any job preempts them, and they preempt nothing.
value: -1000
preemptionPolicy: Never
