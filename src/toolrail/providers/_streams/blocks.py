"""Base classes for collectors. Most APIs open, fill and close one numbered block at a time."""

from dataclasses import dataclass, field, replace
from typing import Any

from toolrail._data.calls import ToolCall
from toolrail.providers._base import CallListener, Collector, Provider
from toolrail.providers._reply import ENDED_EARLY, Reply, refuse_as_cut
from toolrail.providers._streams.fragments import Fields, JsonFragments
from toolrail.providers._wire import get, json_object


class StreamCollector(Collector):
    """Rebuilds the reply that the API would have sent whole, for its provider to read."""

    def __init__(self, provider: Provider, on_call: CallListener | None) -> None:
        super().__init__(on_call)
        self.provider = provider
        self.reason: Any = ENDED_EARLY
        self.head: dict[str, Any] = {}
        """The reply's fields other than its content, such as its id and usage."""

    def note(self, source: Any, *keys: str) -> None:
        """Copy these fields of an event into `head`."""
        self.head |= {key: value for key in keys if (value := get(source, key))}


@dataclass(slots=True)
class Block:
    fields: Fields
    call: ToolCall | None
    """The call in the block's start event, or None if the block is not a tool call."""
    position: int
    """The call's index among the reply's calls."""
    arguments: JsonFragments = field(default_factory=JsonFragments)
    closed: bool = False
    announced: bool = False

    def written(self) -> str:
        """The arguments as the model wrote them."""
        return self.arguments.text().strip()

    def is_whole(self) -> bool:
        """Whether the arguments have arrived, in fragments or in the start event, and form one object."""
        return self.arguments.check() if self.written() else bool(self.call and self.call.arguments)

    def is_empty(self) -> bool:
        return self.closed and not self.written()

    def joined(self, arguments_key: str) -> dict[str, Any]:
        """Returns the assembled block. Broken arguments become `{}`, as the APIs accept only an object."""
        if text := self.written():
            return {**self.fields.joined(), arguments_key: json_object(text) or {}}
        return self.fields.joined()


class BlockCollector(StreamCollector):
    def __init__(self, provider: Provider, on_call: CallListener | None) -> None:
        super().__init__(provider, on_call)
        self.blocks: list[Block] = []
        self.by_index: dict[object, Block] = {}
        self._calls: list[Block] = []

    def open(self, index: object, start: dict[str, Any], call: ToolCall | None = None) -> Block:
        if self.blocks and self.blocks[-1].is_empty():
            self.announce(self.blocks[-1])  # a later block proves that this call has no arguments
        block = self.by_index[index] = Block(Fields(start), call, len(self._calls))
        self.blocks.append(block)
        if call is not None:
            self._calls.append(block)
        return block

    def add_arguments(self, index: object, piece: str) -> None:
        block = self.by_index[index]
        block.arguments.add(piece)
        if self.on_call and block.arguments.whole and not block.arguments.is_empty_object:
            self.announce(block)

    def close(self, index: object) -> None:
        if block := self.by_index.get(index):
            block.closed = True
            if self.on_call and block.call and not block.announced and block.is_whole():
                self.announce(block)

    def announce(self, block: Block) -> None:
        call = block.call
        if self.on_call is None or call is None or block.announced:
            return
        block.announced = True
        self.on_call(block.position, replace(call, arguments=block.written() or call.arguments))

    def read_rebuilt(self, raw: dict[str, Any]) -> Reply:
        """Read the rebuilt reply. Calls keep their raw text, since parsing rounds numbers and hides cuts."""
        reply = self.provider.read(self.head | raw)
        blocks = list(self._calls)
        for call in reversed(reply.calls):
            block = blocks.pop()
            while block.call and block.call.id != call.id:  # the provider dropped this block's call
                block = blocks.pop()
            call.arguments = block.written() or call.arguments
            if reply.stop == "cut" and not (block.is_whole() or block.is_empty()):
                refuse_as_cut(call, self.reason)
        return reply
