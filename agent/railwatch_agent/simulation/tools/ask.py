"""Sends its arguments to the simulation, and prints the answer. It imports little, so as to start quickly."""

import _socket
import os
import sys
import time

# The monitor starts before the simulation does.
_PATIENCE_S = 60


def main() -> None:
    connection = _socket.socket(_socket.AF_UNIX)
    deadline_s = time.monotonic() + _PATIENCE_S
    while True:
        try:
            # A socket's path may have only 107 bytes.
            os.chdir(os.environ["RAILWATCH_DEMO_STATE"])
            connection.connect("fabric.sock")
            break
        except OSError as error:
            if time.monotonic() > deadline_s:
                sys.exit(f"the simulation does not answer: {error}")
            time.sleep(0.05)
    connection.sendall(" ".join(sys.argv[1:]).encode() + b"\n")
    while chunk := connection.recv(1 << 16):
        sys.stdout.buffer.write(chunk)


if __name__ == "__main__":
    main()
