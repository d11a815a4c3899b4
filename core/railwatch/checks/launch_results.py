"""Turns the node labels and the workloads of one round on Kubernetes into results."""

from collections.abc import Mapping, Sequence

from railwatch.checks.launches import Node, Share
from railwatch.checks.outcome import Outcome, PassedTest
from railwatch.checks.report import GroupEntry, NodeStatus
from railwatch.checks.trials import TestResult
from railwatch.checks.verdict import INCONCLUSIVE, Defect, Verdict
from railwatch.checks.workload import Symptom, Workload
from railwatch.util import hostlist
from railwatch.util.text import quoted

# Our choice: the time that a label may take to follow the end of its workload.
_LABEL_S = 10.0


class LaunchResults:
    """Follows a round's launches until each node has a result, or a reason why it will get none."""

    def __init__(self, outcome: Outcome, shares: Sequence[Share], nodes: Mapping[str, Node]) -> None:
        self._outcome = outcome
        self._label = outcome.check.result_label
        self._shares = shares
        self._nodes = nodes
        self._allowed = {nodes[name].name for share in shares for name in share.nodes}
        # By the launch's index, the nodes that it still owes a result.
        self._waiting = [set(share.nodes) - set(share.partners) for share in shares]
        # By the launch's index, its symptoms at the last look, and when each was first seen.
        self._symptoms: list[dict[str, tuple[Symptom, float]]] = [{} for _ in shares]
        # By the launch's index, the nodes that have had one of its pods, unless each of those failed.
        self._seen: list[set[str]] = [set() for _ in shares]

    @property
    def is_done(self) -> bool:
        return not any(self._waiting)

    def update(self, workloads: Sequence[Workload], labels: Mapping[str, str], now_s: float) -> list[int]:
        """Returns the launches to stop now. `labels` are by Kubernetes' names, and were read after the
        `workloads`: a workload that reports a failure and then exits must not be taken for one that broke.
        """
        # A launch that does not select its nodes may run on another's, so each may be needed to the end.
        all_ended = all(
            workload.has_succeeded or not waiting
            for workload, waiting in zip(workloads, self._waiting, strict=True)
        )
        to_stop = []
        for index, (share, workload) in enumerate(zip(self._shares, workloads, strict=True)):
            waiting = self._waiting[index]
            symptoms = list(workload.symptoms)
            self._seen[index] |= workload.nodes
            # A Job can complete by running a failed pod again on another node.
            self._seen[index] -= workload.failed_nodes
            if self._stop_if_astray(index, workload):
                to_stop.append(index)
                continue
            values = {name: labels[node] for name in waiting if (node := self._nodes[name].name) in labels}
            if not share.group:
                self._add_nodes(index, values)
            elif waiting:
                self._add_group(index, values, workload.has_succeeded)
            if all_ended:
                text = f"the workload ended, and did not set the label {self._label}"
                symptoms.append(Symptom("ended", text, _LABEL_S, is_total=True))
            if waiting:
                self._follow(index, workload, symptoms, now_s)
                if not waiting:
                    to_stop.append(index)
        return to_stop

    def end(self) -> None:
        """Gives a reason to the nodes that are still waiting."""
        text = (
            f"the workload did not set the label {self._label}" if self._label else "the workload did not end"
        )
        for index, waiting in enumerate(self._waiting):
            seen = [symptom.text for symptom, _ in self._symptoms[index].values()]
            self._give_up(index, set(waiting), "; ".join([text, *seen[:1]]))

    def _stop_if_astray(self, index: int, workload: Workload) -> bool:
        """Whether a launch that was for certain nodes has taken the accelerators of others."""
        share = self._shares[index]
        # A node's label is its own result, whichever launch set it. A group's result is that of its launch.
        allowed = {self._nodes[name].name for name in share.nodes} if share.group else self._allowed
        strays = workload.loaded_nodes - allowed
        if not strays:
            return False
        text = f"the workload ran on {hostlist.brief(strays)}, which it was not launched for"
        if self._outcome.check.launch.is_split:
            self._give_up(index, set(self._waiting[index]), f"{text}, and so was stopped")
            return True
        if text not in self._outcome.notes:
            self._outcome.notes.append(text)
        return False

    def _follow(self, index: int, workload: Workload, symptoms: Sequence[Symptom], now_s: float) -> None:
        before = self._symptoms[index]
        self._symptoms[index] = {
            each.key: (each, before[each.key][1] if each.key in before else now_s) for each in symptoms
        }
        waiting = self._waiting[index]
        own = {self._nodes[name].name: name for name in self._shares[index].nodes}
        # A node's own pod has the better reason, so those come first.
        for symptom, since_s in sorted(
            self._symptoms[index].values(), key=lambda each: each[0].node not in own
        ):
            if now_s - since_s < symptom.patience_s:
                continue
            if symptom.is_total or self._outcome.check.launch.is_split:
                affected = set(waiting)
            elif symptom.node in own:
                # One launch has all the nodes, and its other pods may still give their results.
                affected = {own[symptom.node]}
            else:
                affected = {name for node, name in own.items() if node not in workload.nodes}
            self._give_up(index, affected & waiting, symptom.text)

    def _give_up(self, index: int, names: set[str], reason: str) -> None:
        share = self._shares[index]
        self._waiting[index] -= names
        for name in names:
            self._outcome.skip_unavailable(name, reason)
        if share.group and names:
            self._outcome.groups.append(
                GroupEntry(share.group, share.workload, share.nodes, NodeStatus.SKIPPED)
            )

    def _add_nodes(self, index: int, values: Mapping[str, str]) -> None:
        outcome = self._outcome
        for name in hostlist.in_order(values):
            self._waiting[index].remove(name)
            passed = values[name] == "pass"
            outcome.done_in_round += 1
            outcome.add_result(TestResult(len(outcome.rounds), self._label, (name,), {"": float(passed)}))
            if passed:
                outcome.passes[name].add(PassedTest(self._label, ""))
            else:
                # What the workload tested, and so whether the hardware is to blame, is not known here.
                summary = f"The workload set {self._label} to {quoted(values[name])}"
                outcome.verdicts.append(
                    Verdict("node", name, self._label, summary, (name,), defect=Defect.SETUP)
                )

    def _add_group(self, index: int, values: Mapping[str, str], has_succeeded: bool) -> None:
        """As in the scanner, a group's workload may label only one node, or need no label at all."""
        outcome = self._outcome
        share = self._shares[index]
        failures = sorted(value for value in values.values() if value != "pass")
        has_ended = has_succeeded and (values or not self._label)
        if not (failures or has_ended or len(values) == len(share.nodes)):
            return
        self._waiting[index].clear()
        outcome.done_in_round += 1
        outcome.add_result(
            TestResult(len(outcome.rounds), share.workload, share.nodes, {"": float(not failures)})
        )
        status = NodeStatus.FAILED if failures else NodeStatus.PASSED
        outcome.groups.append(GroupEntry(share.group, share.workload, share.nodes, status))
        for name in share.nodes:
            if name not in values and self._nodes[name].name not in self._seen[index]:
                outcome.add_gap(
                    name, f"{share.workload}: the workload had no pod on this node, or only ones that failed"
                )
        if failures:
            summary = f"{share.workload} on {share.group} set {self._label} to {quoted(failures[0])}"
            outcome.verdicts.append(
                Verdict(INCONCLUSIVE, share.group, share.workload, summary, share.nodes, defect=Defect.GROUP)
            )
