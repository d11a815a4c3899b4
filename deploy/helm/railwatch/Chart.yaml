apiVersion: v2
name: railwatch
description: Which part of a GPU, NPU or TPU cluster is broken, and what to do next
type: application
version: 0.1.0
appVersion: "0.1.0"
# A pod's token names its node from this version on.
kubeVersion: ">=1.30.0-0"
