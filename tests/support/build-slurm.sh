#!/usr/bin/env bash
# Installs Debian 13's Slurm (24.11) once, in the folder given. Needs root, mmdebstrap and patchelf.
set -euo pipefail
folder=$1
packages=slurmctld,slurmd,slurm-client

if [ "$(cat "$folder/packages" 2>/dev/null)" != "$packages" ]; then
    rm -rf "$folder/root"
    mkdir -p "$folder"
    mmdebstrap --quiet --variant=apt --include="$packages" trixie "$folder/root"
    # These are links through /etc/alternatives, and each daemon goes by its own file's name.
    for daemon in "$folder"/root/usr/sbin/slurm{ctld,d,stepd}; do
        mv -T "$daemon-wlm" "$daemon"
    done
    # With their own loader and libraries they need no chroot, so a prolog finds the host's Python.
    libraries=$(dirname "$folder"/root/usr/lib/*/slurm-wlm)
    for program in "$folder"/root/usr/{bin/s{batch,cancel,control,info,queue,run},sbin/slurm{ctld,d,stepd}}; do
        loader=$(basename "$(patchelf --print-interpreter "$program")")
        patchelf --set-interpreter "$libraries/$loader" --force-rpath --set-rpath "$libraries/slurm-wlm:$libraries" "$program"
    done
    echo "$packages" > "$folder/packages"
fi
