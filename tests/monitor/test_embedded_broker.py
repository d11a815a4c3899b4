import socket
import subprocess
import sys

from tests.support.cluster import ROOT_TOPIC
from tests.support.waiting import until


def test_a_new_client_gets_the_retained_messages_of_its_own_filters_only(cluster):
    with socket.create_server(("127.0.0.1", cluster.port)) as listener:
        command = [sys.executable, "-m", "railwatch_monitor.embedded_broker", str(listener.fileno())]
        broker = subprocess.Popen([*command, cluster.config("open")], pass_fds=[listener.fileno()])
    try:
        first = cluster.subscriber(topic=f"{ROOT_TOPIC}theirs")
        for topic in ("theirs", "mine"):
            first.publish(topic, b"kept", retain=True)
        second = cluster.subscriber(topic=f"{ROOT_TOPIC}mine")
        first.publish("mine", b"marker")
        until(lambda: second.messages and second.messages[-1].payload == b"marker")
        assert [(m.topic.removeprefix(ROOT_TOPIC), m.payload) for m in second.messages] == [
            ("mine", b"kept"),
            ("mine", b"marker"),
        ]
    finally:
        broker.kill()
        broker.wait()
