"""Show a function's `**options` one by one in `help`, in notebooks and to `inspect.signature`."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Any, TypeVar, get_args

from tokenmill.options import Options

F = TypeVar("F", bound=Callable[..., Any])

_OTHER_DEFAULTS = {"text_column": "text"}


def spelled_out(*groups: type[Options]) -> Callable[[F], F]:
    """Decorates a function that ends in `**options: Unpack[SomeKeywords]`. The defaults come from `groups`."""
    defaults = _OTHER_DEFAULTS | {f.name: f.default for group in groups for f in fields(group) if f.default != MISSING}

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *named, rest = signature.parameters.values()
        [keywords] = get_args(rest.annotation)
        options = [
            inspect.Parameter(name, rest.KEYWORD_ONLY, default=defaults.get(name), annotation=hint)
            for name, hint in keywords.__annotations__.items()
            if name not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=[*named, *options])  # type: ignore[attr-defined]
        return function

    return decorate
