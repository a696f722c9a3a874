"""Jinja's immutable sandbox, set up as transformers sets it up, with every operation sent through `Guards`."""

import functools
from collections.abc import Callable, Iterator
from datetime import datetime
from types import BuiltinMethodType
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from tokenmill.rows.chat.guards import STEP, Guards
from tokenmill.rows.chat.placeholders import BLOCK_END, BLOCK_START, Sealed

_DICT_ATTRIBUTES = frozenset(dir(dict))
_PLAIN_METHODS: dict[type, set[str]] = {
    dict: {"get", "items", "keys", "values"},
    str: {"strip", "lstrip", "rstrip", "split", "startswith", "endswith"},
}
_TESTS_OF_TYPE = {"defined", "undefined", "none", "boolean", "false", "true", "integer", "float", "number", "string"}
_TESTS_OF_TYPE |= {"mapping", "sequence", "iterable", "callable"}
_CAPTURING = (nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock)


class Refusal(TemplateError):
    """A template called `raise_exception`."""


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<Namespace>"  # its values would be printed past the guards


class _GenerationTag(Extension):
    """`{% generation %}` prints a mark at each end of its block."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (nodes.Output([nodes.TemplateData(mark)]) for mark in (BLOCK_START, BLOCK_END))
        return nodes.Scope([start, *body, end]).set_lineno(line)


class Sandbox(ImmutableSandboxedEnvironment):
    """Compiles and runs one template, in one thread at a time. It has no loader, so it can include no file."""

    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self, now: datetime) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols])
        self.optimized = False
        self.guards = guards = Guards()
        del self.globals["lipsum"], self.filters["random"]  # the same chat must always give the same row
        self.globals |= {"raise_exception": _refuse, "strftime_now": now.strftime, "namespace": _Namespace}
        for table, unguarded in ((self.filters, {"default", "d"}), (self.tests, _TESTS_OF_TYPE)):
            table |= {name: self._guarded(name, call) for name, call in table.items() if name not in unguarded}
        self.tests |= dict.fromkeys(("eq", "equalto", "=="), guards.equal) | {"in": guards.within}
        self.filters["tojson"] = guards.to_json
        # No template can spell these names.
        for name in ("spend", "read", "listed", "printed", "equal", "within", "add", "rest"):
            self.filters[f"guard {name}"] = getattr(guards, name)
        self.filters["guard filled"] = lambda value: min(len(value), 1)

    def compile_guarded(self, tree: nodes.Template) -> Template:
        for capturing in tree.find_all(_CAPTURING):  # captured text may be changed, or never printed
            for data in capturing.find_all(nodes.TemplateData):
                if data.data in (BLOCK_START, BLOCK_END):
                    data.data = ""
        return self.from_string(_AddGuards().visit(tree).set_environment(self))

    def _guarded(self, name: str, function: Any) -> Callable[..., Any]:
        first = int(hasattr(function, "jinja_pass_arg"))  # Jinja passes some filters its context first
        before = self.guards.before

        @functools.wraps(function)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            value = arguments[first]
            if isinstance(value, Iterator):
                value = list(value)
                arguments = (*arguments[:first], value, *arguments[first + 1 :])
            # Keywords have no fixed place, so with them only an operation that ignores its arguments is known.
            known = name if not keywords or name == "map" else f"{name} with keywords"
            before(known, value, (*arguments[first + 1 :], *keywords.values()))
            return function(*arguments, **keywords)

        return guarded

    # The first lines of these two give what the sandbox would, several times faster.

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if attribute in _PLAIN_METHODS.get(kind, ()) or (kind in (_Namespace, LoopContext) and attribute[0] != "_"):
            try:
                return getattr(obj, attribute)
            except AttributeError:
                pass
        if kind is Sealed:
            obj.unseal()
        found = super().getattr(obj, attribute)
        return self._guarded_format(obj, found) if isinstance(obj, str) and attribute.startswith("format") else found

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is dict and type(argument) is str and argument.isascii() and argument in obj:
            return obj[argument]
        if isinstance(obj, str):
            if isinstance(argument, str):
                return self.getattr(obj, self.guards.read(argument))
            self.guards.read(obj)
        return super().getitem(obj, argument if type(argument) is int else self.guards.read(argument))

    def _guarded_format(self, text: str, method: Any) -> Any:
        """The sandbox hands out a function in place of `str.format`, and `call` cannot see its string."""

        def guarded(*arguments: Any, **keywords: Any) -> Any:
            self.guards.before("format", text, (*arguments, *keywords.values()))
            return method(*arguments, **keywords)

        return guarded

    def call(__self, __context: Context, __obj: Any, *arguments: Any, **keywords: Any) -> Any:
        guards = __self.guards
        if type(__obj) is Macro or __obj is _Namespace:
            return __context.call(__obj, *arguments, **keywords)
        given = [value for name, value in keywords.items() if name not in ("_loop_vars", "_block_vars")]
        if __obj is dict and all(type(argument) is dict for argument in arguments):
            guards.spend(STEP * sum(map(len, arguments)))
        elif type(__obj) is BuiltinMethodType:
            owner, name = __obj.__self__, __obj.__name__
            if type(owner) is dict and name in _PLAIN_METHODS[dict] and not given:
                if arguments and not (type(arguments[0]) is str and arguments[0].isascii()):
                    guards.read(arguments[0])
                return __obj(*arguments)
            arguments = tuple(list(item) if isinstance(item, Iterator) else item for item in arguments)
            if name == "join" and type(owner) is str and len(arguments) == 1:
                guards.before(name, list(guards.listed(arguments[0])), (owner,))
            else:
                guards.before(f"{name} with keywords" if given else name, owner, (*arguments, *given))
        else:
            guards.read([arguments, given])
        result = super().call(__context, __obj, *arguments, **keywords)
        return guards.listed(result) if __obj is safe_range else result

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if type(left) is int and operator == "%":
            return left % right
        return self.guards.multiply(operator, left, right)


def _refuse(message: object) -> NoReturn:
    raise Refusal(str(message))


def _guard(name: str, value: Any, *arguments: Any) -> nodes.Filter:
    return nodes.Filter(value, f"guard {name}", list(arguments), [], None, None, lineno=value.lineno)


class _AddGuards(NodeTransformer):
    """Rewrites what Jinja would compile to bare Python, where the sandbox has no say."""

    def visit(self, node: nodes.Node, *_: Any, **__: Any) -> Any:
        match node:
            case nodes.Compare(
                expr=nodes.Filter(name="length") as length, ops=[nodes.Operand(expr=nodes.Const(value=0))]
            ):
                length.name = "guard filled"  # which a placeholder is, as its text is
        self.generic_visit(node)
        if isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock):
            cost = sum(STEP + len(getattr(inner, "data", "")) for inner in node.find_all(nodes.Node))
            node.body.insert(
                0, nodes.ExprStmt(_guard("spend", nodes.Const(cost, lineno=node.lineno)), lineno=node.lineno)
            )
        match node:
            case nodes.For():
                node.iter = _guard("listed", node.iter)
            case nodes.Output() | nodes.Concat():
                fixed = nodes.TemplateData | nodes.Const
                node.nodes = [part if isinstance(part, fixed) else _guard("printed", part) for part in node.nodes]
            case nodes.Add():
                return _guard("add", node.left, node.right)
            case nodes.Getitem(arg=nodes.Slice(start=nodes.Expr() as start, stop=None, step=None)):
                return _guard("rest", node.node, start)
            case nodes.Getitem(arg=nodes.Slice()):
                node.node = _guard("listed", node.node)
            case nodes.Pair() if not isinstance(node.key, nodes.Const):
                node.key = _guard("read", node.key)
            case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne" | "in" | "notin") as operand]):
                test = _guard("within" if operand.op.endswith("in") else "equal", node.expr, operand.expr)
                return nodes.Not(test, lineno=node.lineno) if operand.op.startswith("n") else test
            case nodes.Compare():
                node.expr = _guard("read", node.expr)
                for operand in node.ops:
                    operand.expr = _guard("read", operand.expr)
            case nodes.Call() | nodes.Filter() | nodes.Test() if node.dyn_args is not None:
                node.dyn_args = _guard("listed", node.dyn_args)
            case nodes.EvalContextModifier():
                raise TemplateError("autoescape has no place in a chat template")
        return node
