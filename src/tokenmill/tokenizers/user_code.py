"""Digests of a user's class or function. It pickles as its name alone, so an edit would otherwise go unseen."""

import contextlib
import dis
import functools
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import msgspec

from tokenmill.vocab.vocab import Vocab


def code_digest(code: Any) -> str:
    """Follows the source of a class or function, and the constants, functions and base classes that it uses.

    For code that uses nothing outside its own source, it is `source_digest`.
    """
    uses = _Uses(_source(code))
    uses.add(code)
    return source_digest(code) + (uses.digest.hexdigest() if uses.found else "")


def source_digest(code: Any) -> str:
    source = _source(code)
    return source and hashlib.sha256(source.encode()).hexdigest()


def as_bytes(value: object) -> bytes:
    """Equal for equal plain data, which a pickle is not."""
    try:
        return msgspec.msgpack.encode(value, enc_hook=_plain, order="deterministic")
    except (TypeError, OverflowError):
        return _pickled(value)


def _plain(value: object) -> str | bytes:
    return value.to_json() if isinstance(value, Vocab) else _pickled(value)


def _pickled(value: object) -> bytes:
    import cloudpickle

    return bytes(cloudpickle.dumps(value, protocol=5))


def _source(code: Any) -> str:
    """Empty where Python has not kept it, as for a class in a notebook."""
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):
        return ""


class _Uses:
    """Hashes all that some code reaches, short of installed libraries and of what `source` already says."""

    def __init__(self, source: str) -> None:
        self.digest, self.found = hashlib.sha256(), False
        self._source = source
        self._seen: dict[int, object] = {}  # holds each object, so that no other can take its id

    def add(self, value: Any) -> None:
        if isinstance(value, str | bytes | int | float | None):
            self._note(value)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._add_object(value)

    def _note(self, value: object) -> None:
        self.found = True
        try:
            self.digest.update(as_bytes(value))
        except Exception:  # a lock, an open file or the like: pickling fails in many ways
            self.digest.update(type(value).__name__.encode())

    def _add_object(self, value: Any) -> None:
        if isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, FunctionType) and _is_users(value.__globals__.get("__name__")):
            self._add_function(value)
        elif isinstance(value, dict | list | tuple):
            self._note(len(value))
            for item in value.items() if isinstance(value, dict) else value:
                self.add(item)
        elif inspect.isroutine(value) or isinstance(value, property | functools.partial):
            self._add_wrapped(value)
        elif _is_users(type(value).__module__) and hasattr(value, "__dict__"):
            self.add(type(value))
            self.add(vars(value))
        elif not isinstance(value, ModuleType):
            self._note(value)

    def _add_wrapped(self, value: Any) -> None:
        """What a method, a property, a partial or a decorator's result holds."""
        for name in ("__func__", "__wrapped__", "__self__", "fget", "func", "_build", "args", "keywords"):
            if (inner := getattr(value, name, None)) is not None:
                self.add(inner)

    def _add_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if _is_users(base.__module__):
                for name, value in sorted(vars(base).items()):
                    is_bookkeeping = name == "_abc_impl" or (name.startswith("__") and not callable(value))
                    if not is_bookkeeping:
                        self.add(value)

    def _add_function(self, function: FunctionType) -> None:
        codes = list(_nested(function.__code__))
        source = _source(function.__code__)
        if not source or source not in self._source:
            for code in codes:
                constants = [value for value in code.co_consts if not isinstance(value, CodeType)]
                self._note([code.co_code, code.co_names, constants])
        names = sorted({name for code in codes for name in code.co_names})
        loaded = [step.argval for code in codes for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
        used = [function.__globals__[name] for name in loaded if name in function.__globals__]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                used.append(cell.cell_contents)
        for module in [value for value in used if isinstance(value, ModuleType) and _is_users(value.__name__)]:
            used += [vars(module)[name] for name in names if name in vars(module)]
        for value in [*used, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]:
            self.add(value)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_users(module: str | None) -> bool:
    """Whether a module is a script, a notebook or a project's own, as opposed to Python's or an installed one."""
    package = (module or "__main__").partition(".")[0]
    if package == "tokenmill" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = (sysconfig.get_path("purelib"), site.getusersitepackages(), *site.getsitepackages())
    return package == "__main__" or not file.startswith(installed)
