"""The pages of the live view, and the trail from a tab to the page that is shown."""

from collections.abc import Callable, Sequence

from textual.containers import Container

from railwatch_tui.views.page import Page


class PageStack(Container):
    """Shows the last page of its trail, and calls `after_change` whenever the trail has changed.

    A tab stays mounted, so it keeps its cursor and filter. Any other page is removed when it is left.
    """

    def __init__(self, tabs: Sequence[Page], after_change: Callable[[], None]) -> None:
        super().__init__(*tabs, id="pages")
        self.tabs = tabs
        self.trail = [tabs[0]]
        self._after_change = after_change

    @property
    def page(self) -> Page:
        return self.trail[-1]

    async def go_to(self, *trail: Page) -> None:
        """The trail begins with a tab."""
        abandoned = [page for page in self.trail if page not in trail and page not in self.tabs]
        await self.mount_all(page for page in trail if not page.is_attached)
        self.trail = list(trail)
        for page in self.query(Page):
            page.display = page is self.page
            if not page.display:
                page.drop_snapshot()
        await self.remove_children(abandoned)
        self._after_change()

    async def push(self, page: Page) -> None:
        await self.go_to(*self.trail, page)

    async def pop(self) -> None:
        if len(self.trail) > 1:
            await self.go_to(*self.trail[:-1])
