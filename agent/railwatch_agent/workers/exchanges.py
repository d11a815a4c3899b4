"""Each collective's buffers, its call, and the values that it must give."""

from __future__ import annotations

from typing import Any

# Small whole numbers, whose sum float32 holds exactly in any order.
_PERIOD = 13


class Exchange:
    """One collective at one size, as nccl-tests defines sizes.

    Each value depends on its rank, its chunk, its position and the round, so that misplaced data is detected.
    """

    def __init__(self, torch: Any, device: str, kind: str, rank: int, ranks: int, message_bytes: int) -> None:
        self._torch = torch
        self._kind = kind
        self._rank = rank
        self._ranks = ranks
        chunked = kind in ("all_gather", "reduce_scatter", "all_to_all")
        self._chunk = max(1, message_bytes // 4 // (ranks if chunked else 1))
        sent = self._chunk * (ranks if kind in ("reduce_scatter", "all_to_all") else 1)
        received = self._chunk * (ranks if kind in ("all_gather", "all_to_all") else 1)
        self.message_bytes = 4 * max(sent, received)
        self._sent = torch.zeros(sent, dtype=torch.float32, device=device)
        in_place = kind in ("all_reduce", "broadcast")
        self._received = self._sent if in_place else torch.zeros(received, dtype=torch.float32, device=device)
        self._salt: int | None = 0

    def run(self) -> None:
        distributed = self._torch.distributed
        sent = self._sent
        received = self._received
        if self._kind == "all_reduce":
            distributed.all_reduce(sent)
        elif self._kind == "broadcast":
            distributed.broadcast(sent, 0)
        elif self._kind == "all_gather":
            distributed.all_gather_into_tensor(received, sent)
        elif self._kind == "reduce_scatter":
            distributed.reduce_scatter_tensor(received, sent)
        elif self._kind == "all_to_all":
            distributed.all_to_all_single(received, sent)
        else:
            ends = ((distributed.isend, sent, self._rank + 1), (distributed.irecv, received, self._rank - 1))
            calls = [distributed.P2POp(call, values, peer % self._ranks) for call, values, peer in ends]
            for request in distributed.batch_isend_irecv(calls):
                request.wait()

    def checked(self, salt: int) -> int:
        """Runs one round, and returns the number of wrong values."""
        self._salt = salt
        self._received.zero_()
        for index, chunk in enumerate(self._sent.split(self._chunk)):
            for piece, period in self._tiles(chunk, self._period(self._rank, index)):
                piece.copy_(period)
        self.run()
        return self.wrong()

    def settle(self) -> None:
        """Call before many rounds. Zeros stay zeros, while repeated sums of anything else would overflow."""
        if self._kind == "all_reduce":
            self._salt = None
            self._sent.zero_()

    def wrong(self) -> int:
        chunks = enumerate(self._received.split(self._chunk))
        tiles = (tile for index, chunk in chunks for tile in self._tiles(chunk, self._expected(index)))
        return sum(int(self._torch.count_nonzero(piece != period)) for piece, period in tiles)

    def _expected(self, index: int) -> list[int]:
        everyone = range(self._ranks)
        rank = self._rank
        senders, chunk = {
            "all_reduce": (everyone, 0),
            "reduce_scatter": (everyone, rank),
            "broadcast": ([0], 0),
            "all_gather": ([index], 0),
            "all_to_all": ([index], rank),
            "send_receive": ([(rank - 1) % self._ranks], 0),
        }[self._kind]
        return [sum(column) for column in zip(*(self._period(sender, chunk) for sender in senders))]

    def _period(self, rank: int, chunk: int) -> list[int]:
        if self._salt is None:
            return [0] * _PERIOD
        return [(place + rank + 5 * chunk + self._salt) % _PERIOD + 1 for place in range(_PERIOD)]

    def _tiles(self, chunk: Any, period: list[int]) -> list[tuple[Any, Any]]:
        """Views of the chunk, each with what broadcasts over it, so that no second buffer is needed."""
        tile = self._torch.tensor(period, dtype=chunk.dtype, device=chunk.device)
        whole = len(chunk) // _PERIOD * _PERIOD
        return [(chunk[:whole].view(-1, _PERIOD), tile), (chunk[whole:], tile[: len(chunk) - whole])]
