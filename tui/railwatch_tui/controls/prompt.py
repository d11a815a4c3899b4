"""The bottom line of the live view, where it asks questions and reports what came of them."""

from collections.abc import Awaitable, Callable

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Input, Label

from railwatch.errors import RailwatchError

AnswerHandler = Callable[[str], Awaitable[None]]


class Prompt(Horizontal):
    """Takes the footer's place while a question is open. The footer shows `message` in place of its hints."""

    def __init__(self, footer: Widget, repaint: Callable[[], None]) -> None:
        super().__init__(id="entry")
        self.message = ""
        self._footer = footer
        self._repaint = repaint
        self._label = Label(id="prompt", markup=False)
        self._input = Input(compact=True, max_length=20_000, select_on_focus=False, disabled=True)
        self._handler: AnswerHandler | None = None

    def compose(self) -> ComposeResult:
        yield self._label
        yield self._input

    @property
    def is_asking(self) -> bool:
        return self._handler is not None

    @property
    def is_filtering(self) -> bool:
        return not self._input.disabled and self._handler is None

    def say(self, message: str) -> None:
        self.message = message
        self._repaint()

    def say_outcome(self, call: Awaitable[str], meanwhile: str) -> None:
        """Run the call in the background, and then show the message that it returns, or its error."""

        async def wait() -> None:
            try:
                self.say(await call)
            except RailwatchError as error:
                self.say(str(error))

        self.say(meanwhile)
        # The app's worker, so that `watch.show` waits for it on exit.
        self.app.run_worker(wait())

    def ask(self, question: str, handler: AnswerHandler, suggestion: str = "") -> None:
        """The handler is not called for an empty answer."""
        self._set(question, suggestion, handler)

    def confirm(self, question: str, if_yes: Callable[[], Awaitable[None]], message_if_no: str) -> None:
        async def decide(answer: str) -> None:
            if answer.casefold() in ("y", "yes"):
                await if_yes()
            else:
                self.say(message_if_no)

        self.ask(f"{question} y or n, then Enter: ", decide)

    def edit_filter(self, text: str) -> None:
        """A filter has no handler: the app applies it at every key."""
        self._set("/", text, None)

    def close(self) -> None:
        self._set("", "", None)

    async def submit(self, answer: str) -> None:
        handler = self._handler
        self.close()
        if handler and answer:
            await handler(answer)

    def _set(self, question: str, text: str, handler: AnswerHandler | None) -> None:
        is_open = bool(question)
        self._handler = handler
        self.display = is_open
        self._footer.display = not is_open
        self._label.update(question)
        self._input.disabled = not is_open
        with self._input.prevent(Input.Changed):
            self._input.value = text
        self._input.cursor_position = len(text)
        self.screen.set_focus(self._input if is_open else None)
