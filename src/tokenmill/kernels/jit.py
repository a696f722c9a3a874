"""The decorators that compile kernels.

Numba's own cache misses edits to a callee in another file and the bounds-check setting, and two processes that save at
once can mix up its numbered files. Here each compiled signature is one file, named by all that went into it.
"""

import functools
import logging
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core import compiler, config, lowering
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.compiler_machinery import register_pass
from numba.core.runtime.nrt import rtsys
from numba.core.typed_passes import NativeLowering

from tokenmill.kernels import store

F = TypeVar("F", bound=Callable[..., Any])

_njit: Any = numba.njit  # its stubs lack some options

log = logging.getLogger("tokenmill.compile")
"""Gets one INFO record in each process that has to compile."""


def kernel(function: F) -> F:
    """Compile a function that may allocate arrays."""
    return _compile(function)


def loop(function: F) -> F:
    """Compile a function that allocates and returns no arrays, and so runs without reference counting."""
    return _compile(function, _nrt=False)


def tight_loop(function: F) -> F:
    """A `loop` whose inner loops are short, so that unrolling and vectorising them would only cost time."""
    return _compile(function, _nrt=False, pipeline_class=_CompactCompiler)


def inline(function: F) -> F:
    """Compile a step of a `loop` or `kernel` into its callers. Python cannot call it."""
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher: Any = _njit(error_model="numpy", pipeline_class=_CompactCompiler, **options)(function)
    # Left alone, Numba compiles a callee again for each constant that it is passed.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: template(tuple(map(numba.types.unliteral, args)), kws)
    return cast(F, dispatcher)


def _compile(function: F, **options: object) -> F:
    dispatcher: Any = _njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    dispatcher._cache = _KernelCache(function)
    return cast(F, dispatcher)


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
            (_CompactLowering if step is NativeLowering else step, name) for step, name in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


class _KernelCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # The constructor only looks for a folder beside the source, which `store` replaces.
        self._codec = CompileResultCacheImpl.__new__(CompileResultCacheImpl)

    def _key(self, signature: Any, codegen: Any) -> object:
        sources = self._function.__module__, _sources(self._function.__module__)
        return (
            str(signature),
            codegen.magic_tuple(),
            sources,
            vars(config)["BOUNDSCHECK"],
            numba.__version__,
            sys.version,
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        saved = store.load(self._function.__qualname__, self._key(sig, target_context.codegen()))
        if saved is None:
            _announce()
            return None
        # Compiled code needs the runtime alone, not the compiler's registries, which take long to load.
        rtsys.initialize(target_context)
        return self._codec.rebuild(target_context, saved)

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:
            store.save(self._function.__qualname__, self._key(sig, cres.codegen), self._codec.reduce(cres))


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
