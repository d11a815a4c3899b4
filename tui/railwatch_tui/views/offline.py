"""What the live view shows in place of a tab until it has reached a broker: why, and what to run."""

from textual.app import ComposeResult

from railwatch.bus.viewer import Viewer
from railwatch.fleet.snapshot import Snapshot
from railwatch_tui.views.page import Page
from railwatch_tui.widgets.lines import Lines, wrapped
from railwatch_tui.widgets.style import BAD, BOLD, DIM, KEY, PLAIN, Line

_WITHOUT_A_CLUSTER = [
    ("railwatch demo", "Explore a simulated cluster, with faults to find"),
    ("railwatch up", "Watch this machine, with nothing to set up"),
    ("railwatch --config FILE", "Watch a cluster that is already set up"),
    ("railwatch init --help", "Set up a cluster"),
]
_WITH_A_CLUSTER = [
    ("railwatch doctor", "Test the connection, with the same --config"),
    ("systemctl status mosquitto", "See whether the broker runs, on its host"),
    ("kubectl get pods -A", "The same, on Kubernetes"),
    ("railwatch scan", "Read this node's health without a broker"),
    ("railwatch demo", "Explore a simulated cluster"),
]


class OfflinePage(Page):
    """`is_configured` is whether the user has named a config or a broker."""

    FILTERS = False

    def __init__(self, viewer: Viewer, is_configured: bool) -> None:
        super().__init__("no broker")
        self._viewer = viewer
        self._is_configured = is_configured

    def compose(self) -> ComposeResult:
        yield Lines("advice", "Not connected to a broker")

    def paint(self, snapshot: Snapshot) -> None:
        panel = self.lines("advice")
        panel.set_title("Not connected to a broker", "retrying")
        width = panel.columns
        if self._is_configured:
            lines = wrapped(self._viewer.trouble, width, BAD)
            commands = _WITH_A_CLUSTER
        else:
            lines = wrapped("Railwatch watches a cluster of GPUs, NPUs or TPUs.", width, BOLD)
            address = self._viewer.broker.address
            lines += wrapped(f"No config was found, and no broker could be reached at {address}.", width)
            commands = _WITHOUT_A_CLUSTER
        lines += [[], [("Press ", DIM), ("q", KEY), (", and run one of these:", DIM)], []]
        margin = max(len(command) for command, _ in commands) + 2
        for command, purpose in commands:
            first, *rest = wrapped(purpose, width, PLAIN, " " * margin)
            line: Line = [(command.ljust(margin), KEY), *first[1:]]
            lines += [line, *rest]
        panel.fit(lines)
