"""The cluster's DNS, in place of CoreDNS: NAME.NAMESPACE.svc.cluster.local is that Service's address."""

import json
import socket
import socketserver
import ssl
import struct
import sys
import urllib.error
import urllib.request
from pathlib import Path

_A = 1
_NO_SUCH_NAME = 3


def _address_of(labels):
    if labels[2:] != ["svc", "cluster", "local"]:
        return None
    token = Path("tokens.csv").read_text().partition(",")[0]
    url = f"https://{sys.argv[1]}:6443/api/v1/namespaces/{labels[1]}/services/{labels[0]}"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    try:
        with urllib.request.urlopen(
            request, context=ssl.create_default_context(cafile="api/apiserver.crt")
        ) as reply:
            return json.load(reply)["spec"]["clusterIP"]
    except urllib.error.HTTPError:
        return None


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        """The formats are those of RFC 1035, section 4.1."""
        query, sock = self.request
        labels = []
        at = 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        address = _address_of(labels)
        answer = b""
        if address and int.from_bytes(query[at + 1 : at + 3]) == _A:
            answer = struct.pack("!HHHIH", 0xC00C, _A, 1, 5, 4) + socket.inet_aton(address)
        flags = 0x8580 if address else 0x8580 | _NO_SUCH_NAME
        header = query[:2] + struct.pack("!HHHHH", flags, 1, bool(answer), 0, 0)
        sock.sendto(header + query[12 : at + 5] + answer, self.client_address)


if __name__ == "__main__":
    socketserver.ThreadingUDPServer((sys.argv[1], 53), _Handler).serve_forever()
