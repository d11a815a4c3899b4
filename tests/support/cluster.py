"""Real processes on loopback: Mosquitto, agents, the monitor and the railwatch command."""

import contextlib
import getpass
import json
import os
import socket
import subprocess
import time
import uuid
from typing import NamedTuple

import paho.mqtt.client as paho
import psutil
import tomli_w

from railwatch.v1 import fault_pb2, node_pb2
from tests.support import needs
from tests.support.roots import Root
from tests.support.waiting import PATIENCE_S, until

ROOT_TOPIC = "railwatch/v1/default/"
_RESERVED_PORTS = contextlib.ExitStack()


def free_port():
    """A port that refuses connections, and that Linux gives to no one else until a cluster is closed.

    It is bound but does not listen, so a server that sets SO_REUSEADDR can take it, also after a restart.
    """
    holder = _RESERVED_PORTS.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def accepts(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def workers_of(agent):
    return [
        child for child in psutil.Process(agent.pid).children() if "workers/" in " ".join(command_of(child))
    ]


def listeners_of(processes):
    """Their addresses. A process may have ended since it was listed."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [each.laddr for each in process.net_connections() if each.status == "LISTEN"]
    return found


def command_of(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


class Received(NamedTuple):
    topic: str
    payload: bytes
    monotonic_s: float


class Subscriber:
    """Plain paho, as any third party would use it. It reconnects by itself."""

    def __init__(self, port, topic="#", persistent=False, tls=None):
        self.messages = []
        self._subscribed = False
        self.client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=not persistent
        )
        if tls:
            self.client.tls_set(*(str(tls / name) for name in ("ca.crt", "tls.crt", "tls.key")))
        self.client.on_connect = lambda client, *_: client.subscribe(topic, qos=1)
        self.client.on_subscribe = lambda *_: setattr(self, "_subscribed", True)
        self.client.on_message = lambda _, __, m: self.messages.append(
            Received(m.topic, m.payload, time.monotonic())
        )
        self.client.reconnect_delay_set(1, 1)
        self.client.connect("127.0.0.1", port)
        self.client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client.loop_start()
        until(lambda: self._subscribed, what="the subscription")

    def publish(self, topic, payload, retain=False):
        self.client.publish(ROOT_TOPIC + topic, payload, qos=1, retain=retain).wait_for_publish(10)

    def on(self, topic):
        return [message for message in self.messages if message.topic == ROOT_TOPIC + topic]

    def alerts(self, **wanted):
        documents = (
            json.loads(message.payload) | {"topic": message.topic.removeprefix(ROOT_TOPIC)}
            for message in self.messages
            if message.topic.startswith(f"{ROOT_TOPIC}alerts/")
        )
        return [alert for alert in documents if wanted.items() <= alert.items()]

    def alert(self, timeout_s=PATIENCE_S, **wanted):
        return until(lambda: self.alerts(**wanted), timeout_s, f"an alert with {wanted}")[0]

    def statuses(self, node):
        return [node_pb2.Status.FromString(message.payload) for message in self.on(f"nodes/{node}/status")]

    def are_ready(self, *nodes):
        """Whether their agents have read every collector. A first status often comes before that."""
        return all(
            any(status.health != fault_pb2.HEALTH_UNKNOWN for status in self.statuses(node)) for node in nodes
        )

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Cluster:
    def __init__(self, folder, bin_dir=needs.BIN):
        self.folder, self.bin = folder, bin_dir
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.roots = {}
        self._processes, self._subscribers = [], []
        homes = {"XDG_STATE_HOME": str(folder / "state"), "XDG_CONFIG_HOME": str(folder / "config")}
        self._environment = os.environ | homes | {"RAILWATCH_CONFIG": str(self.config("common"))}

    def config(self, name, **settings):
        path = self.folder / f"{name}.toml"
        path.write_text(tomli_w.dumps({"broker": {"url": self.url}} | settings))
        return path

    def spawn(self, name, *command, environment=None):
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                command,
                env=self._environment | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
            )
        self._processes.append(process)
        return process

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def broker(self, settings=None):
        settings = settings or f"listener {self.port} 127.0.0.1\nallow_anonymous true\n"
        path = self.folder / "mosquitto.conf"
        path.write_text(f"{settings}\nuser {getpass.getuser()}\npersistence_location {self.folder}/\n")
        process = self.spawn("mosquitto", needs.program("mosquitto"), "-c", path)
        until(lambda: accepts(self.port), what="Mosquitto's start")
        return process

    def root(self, node):
        if node not in self.roots:
            self.roots[node] = Root(self.folder / f"{node}-root")
        return self.roots[node]

    def agent(self, node, environment=None, config=None, **settings):
        config = config or self.config(node, agent={"sample_interval_s": 0.2} | settings)
        options = (
            "--node",
            node,
            "--root",
            self.root(node).path,
            "--state-dir",
            self.folder / node,
            "--config",
            config,
        )
        return self.spawn(node, self.bin / "railwatch-agent", *options, environment=environment)

    def monitor(self, *options, name="monitor", environment=None):
        command = self.bin / "railwatch-monitor", "--state-dir", self.folder / name, *options
        return self.spawn(name, *command, environment=environment)

    def subscriber(self, **options):
        self._subscribers.append(Subscriber(self.port, **options))
        return self._subscribers[-1]

    def railwatch(self, *arguments, environment=None):
        return subprocess.run(
            [self.bin / "railwatch", *map(str, arguments)],
            env=self._environment | (environment or {}),
            capture_output=True,
            text=True,
            timeout=100,
            cwd=self.folder,
        )

    def json(self, *arguments, environment=None):
        """The exit status and the one document."""
        done = self.railwatch(*arguments, "--json", environment=environment)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    def close(self):
        for subscriber in self._subscribers:
            subscriber.close()
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        _RESERVED_PORTS.close()
