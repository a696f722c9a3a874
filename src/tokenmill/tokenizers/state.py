"""How a tokenizer travels: content and options are pickled, and whatever is built from them is not."""

import hashlib
import inspect
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
import pyarrow as pa

from tokenmill.vocab.vocab import Vocab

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
    """An object defined by its plain attributes. Setting one drops all that was derived from the old values."""

    # Attributes that say how to run or where the content came from, and never change a result.
    _NOT_IN_FINGERPRINT: ClassVar[tuple[str, ...]] = ()
    _built: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        self.__dict__["_built"] = {}
        return self

    def __setattr__(self, name: str, value: object) -> None:
        if self._built and name != "name":  # a new label changes nothing that was built
            for stale in list(self._built):
                self.__dict__.pop(stale, None)
            self.__dict__["_built"] = {}
        super().__setattr__(name, value)

    def _definition(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).copy().items() if name not in (*self._built, "_built")}

    @derived
    def fingerprint(self) -> str:
        """A digest of the model's content and every option that can change the output."""
        kind = type(self)
        code = "" if kind.__module__.startswith("tokenmill.") else source_digest(kind)
        digest = hashlib.sha256(f"{kind.__name__} {code}".encode())
        for name, value in sorted(self._definition().items()):
            if name not in self._NOT_IN_FINGERPRINT:
                digest.update(_as_bytes([name, value]))
        return digest.hexdigest()

    def _share(self, fingerprint: str) -> dict[str, Any]:
        """What this process has built for an equal object, so that tables and caches outlive each copy."""
        settings = repr([type(self), *(vars(self).get(name) for name in self._NOT_IN_FINGERPRINT)])
        with _lock:
            built = _built_by_identity.pop((fingerprint, settings), self._built)
            _built_by_identity[fingerprint, settings] = built
            if len(_built_by_identity) > _KEPT_PER_PROCESS:
                _built_by_identity.popitem(last=False)
        return built

    def __getstate__(self) -> tuple[str, dict[str, Any]]:
        self._share(self.fingerprint)
        return self.fingerprint, self._definition() | self._packed

    @derived
    def _packed(self) -> dict[str, "_Packed"]:
        large = {name: value for name, value in self._definition().items() if isinstance(value, bytes)}
        return {name: _Packed(value) for name, value in large.items() if len(value) > _WORTH_PACKING}

    def __setstate__(self, state: tuple[str, dict[str, Any]]) -> None:
        fingerprint, definition = state
        self.__dict__.update({name: _unpacked(value) for name, value in definition.items()})
        self.__dict__["_built"] = self._share(fingerprint)
        self._built["fingerprint"] = fingerprint


class _Packed:
    """A model file on its way. Beam runs each pickle through bzip2 several times, which is slow for a large one."""

    def __init__(self, content: bytes) -> None:
        self.size, self.compressed = len(content), pa.compress(content, "zstd", asbytes=True)


def _unpacked(value: object) -> object:
    return pa.decompress(value.compressed, value.size, "zstd", asbytes=True) if isinstance(value, _Packed) else value


def source_digest(code: Any) -> str:
    """A user's class or function pickles as its name alone, so an edit to it would otherwise go unseen."""
    try:
        return hashlib.sha256(inspect.getsource(code).encode()).hexdigest()
    except (OSError, TypeError):
        return ""


def _as_bytes(value: object) -> bytes:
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
