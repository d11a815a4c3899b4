#!/bin/sh
# Slurm's Epilog. On a batch job's first node, it appends the verdict to the output of a job that has failed.
# It always succeeds, since Slurm drains a node whose epilog fails.
PATH=/usr/sbin:/usr/bin:/sbin:/bin
railwatch=/opt/railwatch/bin/railwatch
config=/etc/railwatch/agent/railwatch.toml

# The job's owner chose the path, so only that user may open it.
as_owner() {
    timeout 40 setpriv --reuid "$SLURM_JOB_UID" --regid "$SLURM_JOB_GID" --init-groups "$@"
}

job=$(timeout 10 scontrol show job "$SLURM_JOB_ID" | sed '/^$/q')
field() {
    printf '%s\n' "$job" | sed -n "s/^ *$1=//p" | head -n 1
}
[ "$(field BatchHost)" = "$SLURMD_NODENAME" ] || exit 0
printf '%s\n' "$job" | grep -q ' ExitCode=0:0$' && exit 0
output=$(field StdErr)
[ -n "$output" ] || output=$(field StdOut)
as_owner test -f "$output" || exit 0

verdict=$(as_owner cat -- "$output" | timeout 40 "$railwatch" job why "$SLURM_JOB_ID" - --record --config "$config")
# The prefix keeps a later `job why` from reading these lines as the job's own.
[ -n "$verdict" ] && printf '\n%s\n' "$verdict" | sed '2,$s/^/railwatch: /' | as_owner tee -a -- "$output" >/dev/null
exit 0
