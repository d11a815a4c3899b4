# docs/guides/install-on-kubernetes.md explains these values.

# The cluster's name, which is part of every page and every MQTT topic.
cluster: default

image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Taint a node whose fault calls for a drain. Only this gives the monitor the right to patch nodes.
drain: false
# Remove that taint after the repair, once the node has passed a check.
undrain: false
mostDrainedShare: 0.05

# Any keys of docs/configuration.md, for both the agents and the monitor.
config: {}

# How people reach the broker and the monitor from outside the cluster. With no host, they use port-forward.
external:
  # The name or address of any node, or of the load balancer.
  host: ""
  type: NodePort
  brokerPort: 30883
  monitorPort: 30444
  annotations: {}

agent:
  # The nodes that get an agent, and that the monitor expects to report. The default is every node.
  nodeSelector: {}
  # With NVIDIA's GPU operator, this is usually nvidia.
  runtimeClassName: ""
  # Let the GPU operator (v26.7 or later) stop the agent while it upgrades the driver.
  stopForDriverUpgrades: false
  priorityClassName: system-node-critical
  # For gRPC, on the node's own address.
  port: 7443
  # These two are folders of the node.
  stateDir: /var/lib/railwatch-agent
  kubeletDir: /var/lib/kubelet
  maxUnavailable: 10%
  # No memory limit, because a check's workers run in this container.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  config: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

monitor:
  # It holds the CA's key, the history and the open incidents. It stays after `helm uninstall`.
  storage:
    size: 10Gi
    className: ""
    existingClaim: ""
  nodeSelector: {}
  affinity: {}
  tolerations: []
  priorityClassName: ""
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  # It is stored in a Secret, since a webhook's URL is one.
  config: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

broker:
  # Your own broker, as mqtts://host:port. The chart then runs no Mosquitto, and ignores the rest of this table.
  url: ""
  storage:
    size: 1Gi
    className: ""
    existingClaim: ""
  nodeSelector: {}
  affinity: {}
  tolerations: []
  priorityClassName: ""
  resources:
    requests: {cpu: 100m, memory: 64Mi}
  podAnnotations: {}

# The chart creates both. The defaults are RELEASE-probes and RELEASE-probe.
probes:
  namespace: ""
  priorityClassName: ""
