"""The tables of the config, with their keys and defaults."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, field

from railwatch.faults.holds import Windows
from railwatch.faults.overrides import Override
from railwatch.util.addresses import BrokerAddress, parse_broker

GRPC_PORT = 7443
MONITOR_PORT = 7444
METRICS_PORT = 7445
AGENT_METRICS_PORT = 7446
# A client that has lost the broker waits a random time of up to the spread before its first attempt, so that
# a fleet does not reconnect all at once. The wait doubles with each failure, up to the maximum. Our choices.
RECONNECT_SPREAD_S = 2.0
MAX_RECONNECT_DELAY_S = 10.0
# In a demo of up to this size, every node has a real agent. In a larger one, most only publish a status.
MAX_DEMO_AGENTS = 256
LogLevel = Literal["debug", "info", "warning", "error"]


class DemoFabric(StrEnum):
    """How the demo is cabled: with a leaf for each rack and rail, or for each rack."""

    RAILS = "rails"
    TREE = "tree"


class DemoVendor(StrEnum):
    """Whose accelerators a node of the demo has. Each value is the name of that vendor's source."""

    NVIDIA = "nvidia"
    AMD = "amd"
    ASCEND = "ascend"


class Table(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class BrokerConfig(Table):
    url: str = "mqtt://127.0.0.1:1883"
    username: str | None = None
    password: str | None = None
    password_file: Path | None = None

    @property
    def address(self) -> BrokerAddress:
        return parse_broker(self.url)


class TlsConfig(Table):
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None


class ModelConfig(Table):
    command: Annotated[list[str], Meta(min_length=1)]
    samples_per_accelerator: Annotated[float, Meta(ge=0)] = 0.0
    flops_per_sample: Annotated[float, Meta(ge=0)] = 0.0
    peak_tflops: Annotated[float, Meta(ge=0)] = 0.0


class SiteCheckConfig(Table):
    name: str
    command: list[str] | str
    interval_s: Annotated[float, Meta(ge=0.1, le=86400)] = 60.0
    timeout_s: Annotated[float, Meta(ge=0.1, le=3600)] = 30.0
    severity: Literal["info", "warning", "critical"] = "warning"
    nagios: bool = False


class AgentConfig(Table):
    DEFAULT_PORT: ClassVar[int] = GRPC_PORT

    node: str | None = None
    state_dir: Path | None = None
    sample_interval_s: Annotated[float, Meta(ge=0.05, le=60)] = 1.0
    reconnect_spread_s: Annotated[float, Meta(ge=0.1, le=MAX_RECONNECT_DELAY_S)] = RECONNECT_SPREAD_S
    vendor_deadline_s: Annotated[float, Meta(ge=0.1, le=600)] = 10.0
    rails: list[str] = []
    ignored_ports: list[Annotated[str, Meta(min_length=1)]] = []
    accelerators: Annotated[int, Meta(ge=0, le=1024)] = 0
    ignored_accelerators: list[str] = []
    nvlinks: Annotated[int, Meta(ge=0, le=64)] = 0
    mounts: list[str] = []
    mount_interval_s: Annotated[float, Meta(ge=0.1, le=3600)] = 30.0
    tpu_metrics_ports: list[Annotated[int, Meta(ge=1, le=65535)]] = field(default_factory=lambda: [8431])
    job_socket: Path | None = None
    stacks_socket: Path = Path("/run/railwatch-stacks.sock")
    listen: str = f"[::]:{GRPC_PORT}"
    advertise: str | None = None
    metrics: str | None = None
    metrics_dcgm_names: bool = False
    verbs_python: Path | None = None
    torch_python: Path | None = None
    gid_index: Annotated[int, Meta(ge=0, le=255)] | None = None
    service_level: Annotated[int, Meta(ge=0, le=15)] = 0
    traffic_class: Annotated[int, Meta(ge=0, le=255)] = 0
    pkey: Annotated[int, Meta(ge=0, le=0xFFFF)] = 0
    hccn_tool: Path = Path("/usr/local/Ascend/driver/tools/hccn_tool")
    worker_env: dict[str, str] = {}
    dcgmi: Annotated[list[str], Meta(min_length=1)] = field(default_factory=lambda: ["dcgmi"])
    nccl_tests: Path | None = None
    mpirun: list[str] = []
    models: dict[str, ModelConfig] = {}
    site_checks: list[SiteCheckConfig] = []
    required_services: list[str] = []
    required_modules: list[str] = []


class FaultsConfig(Table):
    rules: dict[str, Any] = {}
    ascend_codes: Path | None = None
    ascend_customization: Path | None = None
    report_window_s: Annotated[float, Meta(ge=0.1, le=600)] = 10.0
    complete_window_s: Annotated[float, Meta(ge=0.1, le=3600)] = 30.0

    @property
    def overrides(self) -> dict[str, Override]:
        return {code: msgspec.convert(fields, Override) for code, fields in self.rules.items()}

    @property
    def windows(self) -> Windows:
        return Windows(round(1000 * self.report_window_s), round(1000 * self.complete_window_s))


class WebhookConfig(Table):
    url: str
    kind: Literal["json", "alertmanager", "slack"] = "json"
    severity: Literal["warning", "critical"] = "warning"
    token_file: Path | None = None


class ScheduleConfig(Table):
    plan: Path | None = None
    nodes: str = ""
    at: str = ""
    every_h: Annotated[float, Meta(ge=0.001, le=8760)] = 24.0


class MonitorConfig(Table):
    DEFAULT_PORT: ClassVar[int] = MONITOR_PORT

    state_dir: Path | None = None
    ping: bool = False
    listen: str = f"[::]:{MONITOR_PORT}"
    advertise: str | None = None
    metrics: str | None = None
    heartbeat_url: str | None = None
    baseline: Path | None = None
    # 0 turns it off.
    fabric_poll_s: Annotated[float, Meta(ge=0, le=86400)] = 0.0
    keep_days: Annotated[float, Meta(ge=1, le=3650)] = 90.0
    # Half of NCCL's timeout in torch. 0 turns it off.
    job_stall_s: Annotated[float, Meta(ge=0, le=86400)] = 300.0
    webhooks: list[WebhookConfig] = []
    schedules: list[ScheduleConfig] = []


_PollSeconds = Annotated[float, Meta(ge=0.5, le=600)]


class SchedulerConfig(Table):
    """The policy for draining, returning and reserving, which is the same under every scheduler."""

    enabled: bool = False
    drain: bool = False
    undrain: bool = False
    most_drained_share: Annotated[float, Meta(gt=0, le=1)] = 0.05
    most_probed_share: Annotated[float, Meta(gt=0, le=1)] = 0.25
    poll_s: _PollSeconds = 10.0


class SlurmConfig(SchedulerConfig, kw_only=True):
    leave_shared_to_monitor: bool = False
    bin_dir: Path | None = None
    conf: Path | None = None


class KubernetesConfig(SchedulerConfig, kw_only=True):
    # A poll reads the monitor's own copy of the nodes and pods, so it can come sooner than Slurm's.
    poll_s: _PollSeconds = 5.0
    kubeconfig: Path | None = None
    node_selector: dict[str, str] = {}
    # Patterns for the extended resources that are accelerators.
    accelerator_resources: list[str] = field(
        default_factory=lambda: [
            "nvidia.com/gpu",
            "nvidia.com/gpu.*",
            "nvidia.com/mig-*",
            "amd.com/gpu",
            "amd.com/*_nps*",
            "huawei.com/Ascend*",
            "huawei.com/npu*",
            "google.com/tpu",
        ]
    )
    pod_resources_socket: Path = Path("/var/lib/kubelet/pod-resources/kubelet.sock")
    pod_logs_dir: Path = Path("/var/log/pods")
    probe_namespace: str = "railwatch-probes"
    probe_image: str = ""
    probe_priority_class: str = "railwatch-probe"


class Config(Table):
    cluster: str = "default"
    nodes: str = ""
    topology: Path | None = None
    fabric: Path | None = None
    tpu: Path | None = None
    log_level: LogLevel = "info"
    broker: BrokerConfig = field(default_factory=BrokerConfig)
    tls: TlsConfig = field(default_factory=TlsConfig)
    agent: AgentConfig = field(default_factory=AgentConfig)
    faults: FaultsConfig = field(default_factory=FaultsConfig)
    monitor: MonitorConfig = field(default_factory=MonitorConfig)
    slurm: SlurmConfig = field(default_factory=SlurmConfig)
    kubernetes: KubernetesConfig = field(default_factory=KubernetesConfig)

    @property
    def scheduler(self) -> SchedulerConfig:
        """The table of the scheduler that is in use. With none, Slurm's, which is then not `enabled`."""
        return self.kubernetes if self.kubernetes.enabled else self.slurm

    @property
    def is_default(self) -> bool:
        """No file or option has set anything, so there may be no cluster at all."""
        return self == Config()
