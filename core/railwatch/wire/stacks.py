"""Python stacks as they leave a node. No type here has room for a variable's value."""

from msgspec import Struct

MAX_PROCESSES = 64


class Frame(Struct, frozen=True):
    function: str
    file: str
    line: int


class ProcessStack(Struct):
    pid: int
    # Of its main thread, the innermost first.
    frames: list[Frame] = []
    # Why it has no frames.
    error: str = ""
    # Its accelerator, if it has one.
    device: str = ""
    # Set if it is stopped, or in uninterruptible sleep.
    state: str = ""
