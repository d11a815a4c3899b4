"""`job stacks` under the real units: the agent in its sandbox, and py-spy in its own."""

import json

import pytest

from tests.support.waiting import until
from tests.vm.lab import RAILWATCH

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1200)]

# Root's stand-in for Slurm's step daemon, and below it a job of another user, whose Python only that user
# can read.
JOB = """
    useradd -m worker && chmod 700 /home/worker
    cp /usr/bin/python3 /home/worker/python3
    cat > /home/worker/train.py <<'END'
import time
def load_batch(password):
    while time.process_time() < 1.2:
        pass
    time.sleep(3600)
load_batch("hunter2")
END
    cp /bin/bash /root/slurmstepd
    job='setpriv --reuid worker --regid worker --clear-groups /home/worker/python3 /home/worker/train.py; :'
    systemd-run --unit job -E TOKEN=hunter2 -E "JOB=$job" \\
        bash -c 'exec -a "slurmstepd: [7.0]" /root/slurmstepd -c "$JOB"'
"""
OPT_IN = """
    cp /etc/railwatch/agent/railwatch-stacks* /etc/systemd/system/
    systemctl enable --now railwatch-stacks.socket
"""


def test_stacks_are_off_until_the_site_allows_them_and_have_no_values(guests):
    guest = guests[0]

    def stacks():
        return json.loads(guest.run(f"{RAILWATCH} job stacks 7 --json 2>/dev/null", expect=None) or "{}")

    guest.run(JOB)
    try:
        until(lambda: "stacks are off" in stacks().get("problems", {}).get("g1", ""), 180, "the job")
        guest.run(OPT_IN)
        answer = until(lambda: (found := stacks())["groups"] and found, 180, "its worker")
        (group,) = answer["groups"]
        assert [frame["function"] for frame in group["frames"]] == ["load_batch", "<module>"], answer
        assert "hunter2" not in json.dumps(answer)
        until(lambda: not guest.run("systemctl list-units --no-legend 'railwatch-stacks@*'").strip(), 60)
    finally:
        guest.run("systemctl stop job railwatch-stacks.socket", expect=None)
