"""A device plugin that offers the stand-in NVML library's GPUs to a real kubelet.

The field numbers are those of k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1/api.proto. Every field that it
needs is a string or a message, so it needs no generated code.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

RESOURCE = "nvidia.com/gpu"
GPUS = 2
# As tests/support/nvml.c gives them.
UUIDS = [f"GPU-00000000-0000-0000-0000-{index:012}" for index in range(GPUS)]
_FOLDER = "/var/lib/kubelet/device-plugins"
_SOCKET = "stand-in.sock"


def _field(number, value):
    value = value.encode() if isinstance(value, str) else value
    length = len(value)
    varint = [length] if length < 128 else [length & 127 | 128, length >> 7]
    return bytes([number << 3 | 2, *varint]) + value


def _repeated(message):
    return [field.data for field in UnknownFieldSet(Empty.FromString(message)) if field.field_number == 1]


def _list_and_watch(request, context):
    yield b"".join(_field(1, _field(1, uuid) + _field(2, "Healthy")) for uuid in UUIDS)
    threading.Event().wait()


def _allocate(request, context):
    """As NVIDIA's plugin does, it names each container's GPUs in a variable."""
    lists = [b",".join(_repeated(container)) for container in _repeated(request)]
    return b"".join(
        _field(1, _field(1, _field(1, "NVIDIA_VISIBLE_DEVICES") + _field(2, ids))) for ids in lists
    )


def main():
    handlers = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(_list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(_allocate),
    }
    server = grpc.server(
        ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", handlers)]
    )
    server.add_insecure_port(f"unix:{_FOLDER}/{_SOCKET}")
    server.start()
    with grpc.insecure_channel(
        f"unix:{_FOLDER}/kubelet.sock", [("grpc.default_authority", "localhost")]
    ) as kubelet:
        register = kubelet.unary_unary("/v1beta1.Registration/Register")
        register(_field(1, "v1beta1") + _field(2, _SOCKET) + _field(3, RESOURCE), wait_for_ready=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
