"""Apart from the engine's builder, so that catching it does not load Numba."""


class Unsupported(Exception):
    """The engine cannot be sure to match the library on a model, which then runs it. The message names the part."""


def require(condition: object, what: str = "") -> None:
    if not condition:
        raise Unsupported(what)
