from collections.abc import Hashable, Sequence


class Cursor:
    """A place in a list that changes under it. It stays on the top until moved, and then on its item."""

    def __init__(self) -> None:
        self._keys: Sequence[Hashable] = ()
        self._held: Hashable | None = None
        self._index = 0

    @property
    def index(self) -> int | None:
        return self._index if self._keys else None

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def hold(self, key: Hashable) -> None:
        """It goes there when it next follows the list."""
        self._held = key

    def follow(self, keys: Sequence[Hashable]) -> None:
        self._keys = keys
        if self._held is not None and keys:
            self.go_to(keys.index(self._held) if self._held in keys else self._index)

    def move(self, rows: int) -> None:
        self.go_to(self._index + rows)

    def go_to(self, index: int) -> None:
        if self._keys:
            self._index = max(0, min(index, len(self._keys) - 1))
            self._held = self._keys[self._index]
