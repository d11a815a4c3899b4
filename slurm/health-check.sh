#!/bin/sh
# Slurm's HealthCheckProgram. It drains this node, within the limits in its config, if its agent says so.
/usr/bin/timeout 50 /opt/railwatch/bin/railwatch slurm health-check --config /etc/railwatch/agent/railwatch.toml
exit 0
