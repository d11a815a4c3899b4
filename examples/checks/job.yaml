# The outline of a workload for kubernetes.json. Its image is yours: it must test the node that it runs
# on, and set that node's result label to "pass" or to anything else.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpu-check-$RUN_ID
spec:
  completions: $NODE_COUNT
  parallelism: $NODE_COUNT
  template:
    spec:
      restartPolicy: Never
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/hostname, operator: In, values: $NODE_HOSTNAMES}
      containers:
        - name: check
          image: $IMAGE
          resources:
            limits: {nvidia.com/gpu: 8}
