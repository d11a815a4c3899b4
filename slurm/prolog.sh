#!/bin/sh
# Slurm's Prolog. It stops any probe on this node, and fails only if Railwatch has drained the node.
# Whatever else goes wrong, the job runs. Slurm gives it no PATH.
verdict=$(/usr/bin/timeout 30 /opt/railwatch/bin/railwatch slurm prolog --config /etc/railwatch/agent/railwatch.toml)
[ "$verdict" != drained ]
