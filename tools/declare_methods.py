"""Writes tensor/methods.pyi, which declares what `oarlock.ops` attaches to `Tensor`."""

import ast
import builtins
import functools
import inspect
import sys
import textwrap
import typing
from collections import defaultdict
from copy import deepcopy
from pathlib import Path

import oarlock as ol
from oarlock.ops.dispatch.operator import OPERATORS, SYNONYMS

STUB = Path(__file__).parents[1] / "src/oarlock/tensor/methods.pyi"
HEADER = '''\
"""What `oarlock.ops` attaches to `Tensor`. `make generate` writes this file from that code."""

# fmt: off
# ruff: noqa
# mypy: disable-error-code="misc, override"

import builtins
'''


@functools.cache
def parsed(module):
    return ast.parse(inspect.getsource(sys.modules[module]))


def attached():
    """The members of `Tensor` that its class statement does not make."""
    statement = ast.parse(inspect.getsource(ol.Tensor)).body[0]
    own = {node.name for node in statement.body if isinstance(node, ast.FunctionDef)}
    return {
        name: member
        for name, member in sorted(vars(ol.Tensor).items())
        if name not in own and (inspect.isfunction(member) or isinstance(member, property))
    }


def origin(name, module):
    """The module from which `module` has a name."""
    imports = (node for node in parsed(module).body if isinstance(node, ast.ImportFrom))
    return next((x.module for x in imports if any(a.name == name for a in x.names)), module)


class Declarations:
    def __init__(self, members):
        self.members = members
        self.imports = {"Self": "typing", "overload": "typing"}
        self.operators = {inspect.unwrap(entry.function) for entry in OPERATORS.values()}

    def definition(self, function):
        """The `def` of a function, without its first parameter, in names that the stub has."""
        node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        args = node.args
        del (args.posonlyargs or args.args)[0]
        for defaults in (args.defaults, args.kw_defaults):
            defaults[:] = [x and (x if is_literal(x) else ast.Constant(...)) for x in defaults]
        for name in (*ast.walk(args), *ast.walk(node.returns)):
            if isinstance(name, ast.Name):
                name.id = self.imported(name.id, function.__globals__)
        return node

    def imported(self, name, scope):
        """Inside the class, a method such as `int` hides the type of that name."""
        if name not in scope and hasattr(builtins, name):
            return f"builtins.{name}" if name in self.members else name
        spelling = f"{name} as _{name}" if name in self.members else name
        first = self.imports.setdefault(spelling, origin(name, scope["__name__"]))
        if getattr(sys.modules[first], name) != scope[name]:
            raise ValueError(f"{name} means one thing in {first}, another in {scope['__name__']}")
        return spelling.split()[-1]

    def method(self, name, member):
        function = inspect.unwrap(member)
        forms = []
        for node in map(self.definition, typing.get_overloads(function) or [function]):
            returns = "Self" if is_in_place(name, self.members) else ast.unparse(node.returns)
            if name in ("__eq__", "__ne__"):
                node.args.posonlyargs[0].annotation = ast.Name("object")
            takes_synonyms = function in self.operators and not name.startswith("__")
            for args in spellings(name, node.args) if takes_synonyms else [node.args]:
                (args.posonlyargs or args.args).insert(0, ast.arg("self"))
                forms.append(f"def {name}({ast.unparse(args)}) -> {returns}:{body(member)}")
        return forms if len(forms) == 1 else [f"@overload\n{form}" for form in forms]

    def attribute(self, name, member):
        kind = ast.unparse(self.definition(inspect.unwrap(member.fget)).returns)
        yield f"@property\ndef {name}(self) -> {kind}:{body(member)}"
        if member.fset is not None:
            args = self.definition(inspect.unwrap(member.fset)).args
            kind = ast.unparse(args.args[0].annotation)
            yield f"@{name}.setter\ndef {name}(self, value: {kind}) -> None: ..."

    def text(self):
        lines = []
        for name, member in self.members.items():
            lines += (self.attribute if isinstance(member, property) else self.method)(name, member)
        by_module = defaultdict(list)
        for name, module in sorted(self.imports.items()):
            by_module[module].append(name)
        imports = [f"from {x} import {', '.join(by_module[x])}\n" for x in sorted(by_module)]
        members = textwrap.indent("\n".join(lines), "    ")
        return f"{HEADER}{''.join(imports)}\nclass Methods:\n{members}\n"


def is_literal(node):
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def is_in_place(name, members):
    if name.startswith("__"):
        return name.startswith("__i") and f"__r{name[3:]}" in members
    return name.endswith("_")


def body(member):
    summary = " ".join((member.__doc__ or "").split("\n\n")[0].split())
    return f"\n    {summary!r}" if summary else " ..."


def spellings(name, args):
    """An operator's parameters, with PyTorch's keywords. A required one needs a second form."""
    args.args, args.posonlyargs = args.posonlyargs + args.args, []
    names = {x.arg for x in args.args + args.kwonlyargs}
    for x in args.args:
        if x.arg == "x2" and "other" not in names:
            x.arg = "exponent" if "pow" in name else "other"
    defaults = [None] * (len(args.args) - len(args.defaults)) + args.defaults
    required = []
    for x, default in list(zip(args.args + args.kwonlyargs, defaults + args.kw_defaults)):
        if SYNONYMS.get(x.arg, x.arg) in names | {x.arg}:
            continue
        if default is None:
            required.append(x.arg)
        else:
            args.kwonlyargs.append(ast.arg(SYNONYMS[x.arg], x.annotation))
            args.kw_defaults.append(default)
    if not required:
        return [args]
    other = deepcopy(args)
    at = next((i for i, x in enumerate(args.args) if x.arg in required), len(args.args))
    other.args, other.kwonlyargs = other.args[:at], other.args[at:] + other.kwonlyargs
    other.defaults, other.kw_defaults = (
        [x for x in defaults[:at] if x],
        defaults[at:] + other.kw_defaults,
    )
    other.vararg = None
    for x in other.kwonlyargs:
        x.arg = SYNONYMS[x.arg] if x.arg in required else x.arg
    return [args, other]


def stub():
    return Declarations(attached()).text()


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")
