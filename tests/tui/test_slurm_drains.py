"""What `railwatch slurm drains` says when it has no node to list."""

import pytest

from railwatch.config import Config
from railwatch.rpc import monitor_client
from railwatch.v1 import fleet_pb2
from railwatch_tui.commands import drains
from railwatch_tui.text.schedulers import terms_of


@pytest.mark.parametrize(
    ("cannot_use_slurm", "said", "status"),
    [
        (False, "Railwatch has drained no node, and no node needs a drain.", 0),
        (True, "The drains are unknown, because the monitor cannot use Slurm.", 2),
    ],
)
def test_it_claims_no_drains_only_if_slurm_answers(monkeypatch, capsys, cannot_use_slurm, said, status):
    async def answer(*_):
        return fleet_pb2.Standing(has_slurm=True, cannot_use_slurm=cannot_use_slurm)

    monkeypatch.setattr(monitor_client, "find", answer)
    monkeypatch.setattr(monitor_client, "history", answer)
    assert drains.show(Config(), terms_of("Slurm"), as_json=False) == status
    assert capsys.readouterr().out.strip() == said
