"""Read a pickle as data. Nothing that it names is imported or called.

`pickle.Unpickler` cannot do this safely, even without its imports: a few bytes make it allocate
gigabytes, hash for years, or overflow the C stack. So `pickletools` parses the instructions, and
they are carried out here.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

_MAX_DEPTH = 100
_MAX_EXPANSION, _SPARE_VALUES = 16, 1 << 20
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = frozenset(
    """BINBYTES BINBYTES8 BINFLOAT BININT BININT1 BININT2 BINUNICODE BINUNICODE8 BYTEARRAY8 FLOAT
    INT LONG LONG1 LONG4 SHORT_BINBYTES SHORT_BINUNICODE UNICODE""".split()  # noqa: SIM905
)
_CONTAINERS = (dict, list, tuple)


class Name(NamedTuple):
    """Stands for a class or a function."""

    module: str
    name: str


class Record:
    """Stands for an object of any class, and keeps what it was built from."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.entries: dict[Any, Any] = {}
        self.state: Any = None


def fields(value: Any) -> dict[Any, Any]:
    """The items of a dictionary or the attributes of an object. Anything else has none."""
    if isinstance(value, Record):
        value = value.entries or value.state
    return value if isinstance(value, dict) else {}


def load(
    file: IO[bytes], known: Mapping[str, Callable[..., Any]], persistent: Callable[[Any], Any]
) -> Any:
    """`known` stands in for functions by their dotted names, and `persistent` resolves references.

    Other objects become `Record`s, and sets become lists. A damaged pickle raises what the failing
    step does.
    """
    start, machine = file.tell(), _Machine(known, persistent)
    for instruction, argument, _ in pickletools.genops(file):
        machine.step(instruction.name, argument)
    machine.check_expansion(_MAX_EXPANSION * (file.tell() - start) + _SPARE_VALUES)
    return machine.stack.pop()


class _Machine:
    def __init__(
        self, known: Mapping[str, Callable[..., Any]], persistent: Callable[[Any], Any]
    ) -> None:
        self.stack: list[Any] = []
        self._known = known
        self._persistent = persistent
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._containers: list[Any] = []

    def step(self, code: str, argument: Any) -> None:
        stack = self.stack
        if code in _LITERALS:
            return stack.append(argument)
        match code:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self._memo[argument])
            case "MARK":
                self._below_marks.append(stack)
                self.stack = []
            case "NONE" | "NEWTRUE" | "NEWFALSE":
                stack.append(_CONSTANTS[code])
            case "SHORT_BINSTRING" | "BINSTRING" | "STRING":  # Python 2's bytes.
                stack.append(argument.encode("latin-1").decode(errors="replace"))
            case "EMPTY_TUPLE":
                stack.append(())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._push(tuple(self._pop(int(code[-1]))))
            case "TUPLE":
                self._push(tuple(self._pop_marked()))
            case "EMPTY_LIST" | "EMPTY_SET":
                self._push([])
            case "FROZENSET" | "LIST":
                self._push(self._pop_marked())
            case "EMPTY_DICT":
                self._push({})
            case "APPEND":
                self._extend(self._pop(1))
            case "APPENDS" | "ADDITEMS":
                self._extend(self._pop_marked())
            case "SETITEM":
                self._update(self._pop(2))
            case "SETITEMS":
                self._update(self._pop_marked())
            case "GLOBAL":
                stack.append(Name(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(Name(*map(_text, self._pop(2))))
            case "REDUCE" | "NEWOBJ":
                self._call(*self._pop(2))
            case "NEWOBJ_EX":
                self._call(*self._pop(3)[:2])
            case "BUILD":
                # A state dictionary's only attribute is its modules' versions.
                state = stack.pop()
                if isinstance(stack[-1], Record):
                    stack[-1].state = state
            case "BINPERSID":
                stack.append(self._persistent(stack.pop()))
            case "POP":
                self._pop(1) if stack else self._pop_marked()
            case "POP_MARK":
                self._pop_marked()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"it has the instruction {code}, which checkpoints do not use")
        return None

    def check_expansion(self, most: int) -> None:
        """Parts that are shared over and over would take exponential time to print or compare."""
        measured: dict[int, tuple[int, int]] = {}

        def measure(container: Any, depth: int) -> tuple[int, int]:
            """Its size with all that is shared written out, and its height."""
            size, height = measured.get(id(container), (0, 1))
            if not size and depth < _MAX_DEPTH:
                is_dict = type(container) is dict
                for item in (*container, *container.values()) if is_dict else container:
                    if type(item) in _CONTAINERS:
                        inner, below = measure(item, depth + 1)
                        size, height = size + inner, max(height, below + 1)
                    size += len(item) + 1 if type(item) in (str, bytes) else 1
                measured[id(container)] = size, height
            if size > most or depth + height > _MAX_DEPTH:
                raise ValueError("its values are nested too deeply, or expand without bound")
            return size, height

        for container in self._containers:
            measure(container, 0)

    def _push(self, container: Any) -> None:
        self.stack.append(container)
        self._containers.append(container)

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items

    def _extend(self, items: list[Any]) -> None:
        if isinstance(target := self.stack[-1], Record):
            target.entries.update(enumerate(items, len(target.entries)))
        else:
            list.extend(target, items)

    def _update(self, items: list[Any]) -> None:
        target = self.stack[-1]
        # Hashing a tuple recurses without a limit, and no reader looks one up.
        keys = [Record(key) if type(key) is tuple else key for key in items[::2]]
        pairs = zip(keys, items[1::2], strict=True)
        dict.update(target.entries if isinstance(target, Record) else target, pairs)

    def _call(self, function: Any, arguments: Any) -> None:
        if type(arguments) is not tuple:
            raise ValueError("a call has no arguments")
        name = ".".join(function) if isinstance(function, Name) else ""
        if name == "collections.OrderedDict":
            self._push({})
            # Python 2 gives the items as an argument.
            for key, value in arguments[0] if arguments else ():
                self._update([key, value])
        elif name in self._known:
            self.stack.append(self._known[name](*arguments))
        else:
            record = Record()
            if name not in ("copy_reg._reconstructor", "copyreg._reconstructor"):
                record.arguments = arguments
            self.stack.append(record)
            self._containers.append(record.entries)


def _text(value: Any) -> str:
    if type(value) is not str:
        raise ValueError("a name is not text")
    return value
