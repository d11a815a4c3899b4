"""A one-node Kubernetes that runs real pods, and Railwatch installed on it from the chart."""
