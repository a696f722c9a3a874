"""Every use of Numba's private parts. `scripts/benchmark kernels` measures what they gain over its public interface.

- No reference counting in loops that allocate nothing.
- Code optimised for size where inner loops are short, and no wrappers that nothing calls.
- A cache of our own. Numba's misses edits to a callee in another file and the bounds-check setting, runs damaged code,
  lets every process compile the same kernel at once, and loads the whole compiler in order to read an entry.
"""

import functools
import logging
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numba
from numba.core import compiler, lowering
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import register_pass
from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys
from numba.core.typed_passes import NativeLowering

from tokenmill.kernels import store

_njit: Any = numba.njit  # its stubs lack some options

log = logging.getLogger("tokenmill.compile")
"""Gets one INFO record in each process that has to compile."""


def step(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    private = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": _CompactCompiler}
    return _njit(**options, **private)(function)


def stored_kernel(function: Callable[..., Any], options: dict[str, Any], allocates: bool, compact: bool) -> Any:
    private = {"_nrt": allocates, "no_cfunc_wrapper": True} | ({"pipeline_class": _CompactCompiler} if compact else {})
    dispatcher = _njit(**options, **private)(function)
    cache = dispatcher._cache = _KernelCache(function)
    load_or_compile = dispatcher.compile

    def compile_once(signature: Any) -> Any:
        with global_compiler_lock, store.making(*cache.entry(signature, dispatcher.targetctx)):
            return load_or_compile(signature)

    dispatcher.compile = compile_once
    return dispatcher


def load_runtime() -> None:
    import_module("numpy.ma")  # Numba looks for masked arrays among a kernel's arguments
    import_module("numba.np.arrayobj")  # stored kernels name it
    rtsys.initialize(cpu_target.target_context)


class _CompactLower(lowering.Lower):
    def pre_lower(self) -> None:
        super().pre_lower()  # type: ignore[no-untyped-call]
        self.builder.function.attributes.add("optsize")


@register_pass(mutates_CFG=True, analysis_only=False)
class _CompactLowering(NativeLowering):
    _name = "tokenmill_compact_lowering"
    lowering_class = _CompactLower


class _CompactCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_CompactLowering if stage is NativeLowering else stage, name) for stage, name in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


class _KernelCache(NullCache):
    """Each compiled signature is one entry of the store, named by all that went into it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # The constructor only looks for a folder beside the source, which `store` replaces.
        self._codec = CompileResultCacheImpl.__new__(CompileResultCacheImpl)

    def entry(self, signature: Any, context: Any) -> tuple[str, object]:
        module, machine = self._function.__module__, context.codegen().magic_tuple()
        settings = vars(numba.config)["BOUNDSCHECK"], numba.__version__, sys.version
        return self._function.__qualname__, (str(signature), module, _sources(module), machine, settings)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        saved = store.load(*self.entry(sig, target_context))
        if saved is None:
            _announce()
            return None
        # Compiled code needs the runtime alone, not the compiler's registries, which take long to load.
        rtsys.initialize(target_context)
        return self._codec.rebuild(target_context, saved)

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:
            store.save(*self.entry(sig, cres.target_context), self._codec.reduce(cres))


@functools.cache
def _announce() -> None:
    log.info("compiling kernels for this machine; later runs reuse them")


@functools.cache
def _sources(module_name: str) -> list[str]:
    """Digests of a module and of the package's modules that its kernels can call into."""
    reached, waiting = set(), [module_name]
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            origins = (_origin(value) for value in list(vars(sys.modules[name]).values()))
            waiting += [origin for origin in origins if origin.startswith("tokenmill.")]
    return sorted(store.source_digest(str(sys.modules[name].__file__)) for name in reached)


def _origin(value: object) -> str:
    return value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
