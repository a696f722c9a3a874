"""How a tokenizer travels: content and options are pickled, and whatever is built from them is not."""

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import pyarrow as pa

from tokenmill.tokenizers.user_code import as_bytes, code_digest

T = TypeVar("T")

_WORTH_PACKING = 2**18  # bytes
_KEPT_PER_PROCESS = 8
_built_by_identity: OrderedDict[tuple[str, str], dict[str, Any]] = OrderedDict()
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # the thread that held it is not in the child


class derived(Generic[T]):
    """A property that is built on first use, once for all unpickled copies in a process, and never pickled."""

    def __init__(self, build: Callable[[Any], T]) -> None:
        self._build = build
        self.__doc__ = build.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: "Portable | None", owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        built = instance._built
        if self._name not in built:
            with _lock:
                if self._name not in built:
                    built[self._name] = self._build(instance)
        value: T = built[self._name]
        instance.__dict__[self._name] = value
        return value


class Portable:
    """An object defined by its plain attributes. Setting one drops all that was derived from the old values.

    Stored outputs are resumed only under the same fingerprint, which hashes the class's name and each attribute's
    name and value. So give a new attribute a default in the class: it counts only when it has another value.
    """

    # Attributes that say how to run or where the content came from, and never change a result.
    _NOT_IN_FINGERPRINT: ClassVar[tuple[str, ...]] = ()
    _ALWAYS_IN_FINGERPRINT: ClassVar[tuple[str, ...]] = ()  # even at the class's default
    _built: dict[str, Any]
    _is_copy = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        self.__dict__["_built"] = {}
        return self

    def __setattr__(self, name: str, value: object) -> None:
        if self._built and name not in ("name", "conventions"):  # nothing is built from these
            self._forget()
        super().__setattr__(name, value)

    def _forget(self) -> None:
        for stale in list(self._built):
            self.__dict__.pop(stale, None)
        self.__dict__["_built"] = {}

    def _definition(self) -> dict[str, Any]:
        passing = (*self._built, "_built", "_is_copy")
        return {name: value for name, value in vars(self).copy().items() if name not in passing}

    @property
    def fingerprint(self) -> str:
        """A digest of the model's content and every option that can change the output."""
        # A constant that a user's class reads can change at any time. A worker's copy may lack the class's source.
        if not self._is_copy and self._code != _code_of(type(self)):
            self._forget()
        return self._fingerprint

    @derived
    def _code(self) -> str:
        return _code_of(type(self))

    @derived
    def _fingerprint(self) -> str:
        digest = hashlib.sha256(f"{type(self).__name__} {self._code}".encode())
        for name, value in sorted(self._definition().items()):
            if self._counts(name, value):
                digest.update(as_bytes([name, value]))
        return digest.hexdigest()

    def _counts(self, name: str, value: object) -> bool:
        if name in self._NOT_IN_FINGERPRINT:
            return False
        ours = (vars(base) for base in type(self).__mro__ if base.__module__.startswith("tokenmill."))
        defaults = [members[name] for members in ours if name in members]
        is_default = bool(defaults) and type(defaults[0]) is type(value) and defaults[0] == value
        return name in self._ALWAYS_IN_FINGERPRINT or not is_default

    def _share(self, fingerprint: str) -> dict[str, Any]:
        """What this process has built for an equal object, so that tables and caches outlive each copy."""
        names = [name for name in self._NOT_IN_FINGERPRINT if name != "conventions"]
        settings = repr([type(self), *map(vars(self).get, names)])
        with _lock:
            built = _built_by_identity.pop((fingerprint, settings), self._built)
            _built_by_identity[fingerprint, settings] = built
            if len(_built_by_identity) > _KEPT_PER_PROCESS:
                _built_by_identity.popitem(last=False)
        return built

    def __getstate__(self) -> tuple[str, dict[str, Any]]:
        fingerprint = self.fingerprint
        self._share(fingerprint)
        return fingerprint, self._definition() | self._packed

    @derived
    def _packed(self) -> dict[str, "_Packed"]:
        large = {name: value for name, value in self._definition().items() if isinstance(value, bytes)}
        return {name: _Packed(value) for name, value in large.items() if len(value) > _WORTH_PACKING}

    def __setstate__(self, state: tuple[str, dict[str, Any]]) -> None:
        fingerprint, definition = state
        self.__dict__.update({name: _unpacked(value) for name, value in definition.items()})
        self.__dict__["_built"] = self._share(fingerprint)
        self.__dict__["_is_copy"] = True
        self._built["_fingerprint"] = fingerprint


def _code_of(kind: type) -> str:
    return "" if kind.__module__.startswith("tokenmill.") else code_digest(kind)


class _Packed:
    """A model file on its way. Beam runs each pickle through bzip2 several times, which is slow for a large one."""

    def __init__(self, content: bytes) -> None:
        self.size, self.compressed = len(content), pa.compress(content, "zstd", asbytes=True)


def _unpacked(value: object) -> object:
    return pa.decompress(value.compressed, value.size, "zstd", asbytes=True) if isinstance(value, _Packed) else value
