"""Writes operators.md and operators/*.md, beside this file, from signatures and docstrings."""

import inspect
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import oarlock as ol
from oarlock.ops.dispatch.operator import OPERATORS

DOCS = Path(__file__).parent
NAMESPACES = {"ol": ol, "ol.linalg": ol.linalg, "ol.fft": ol.fft, "F": ol.nn.functional}


class Topic(NamedTuple):
    title: str
    summary: str
    modules: str  # a module is on the first page that names it, or a package that it is in


TOPICS = {
    "creation": Topic(
        "Making tensors",
        "from data, sizes and ranges; casts and copies",
        "ops.conversion ops.shape.creation ops.shape.grids",
    ),
    "tensor": Topic(
        "Tensors, dtypes and devices",
        "attributes, methods that are no functions, constants, printing",
        "autodiff.gradients ops.dispatch ops.interop ops.methods",
    ),
    "elementwise": Topic(
        "Elementwise operators",
        "arithmetic, comparison, logic, rounding, special functions",
        "ops.elementwise",
    ),
    "shape": Topic("Shapes", "reshaping, joining, slicing, padding, repeating", "ops.shape"),
    "indexing": Topic(
        "Indexing",
        "subscripts, gather and scatter, masks, searching, sorting, sets",
        "ops.indexing",
    ),
    "reductions": Topic("Reductions", "sums, statistics, scans, softmax", "ops.reductions"),
    "linalg": Topic(
        "Linear algebra", "products, factorizations, linear systems, norms", "ops.linalg primitives"
    ),
    "fft": Topic("Fourier transforms", "`ol.fft` and spectrograms", "fft spectrograms"),
    "random": Topic("Random numbers", "distributions, sampling, seeds", "ops.random"),
    "losses": Topic(
        "Losses",
        "classification, regression, margins and distances, in `F`",
        " ".join(
            f"nn.functional.{name}"
            for name in ("alignment", "classification", "distances", "margins", "regression")
        ),
    ),
    "functional": Topic(
        "Neural network functions",
        "activations, attention, convolutions, pooling and normalization, in `F`",
        "nn.functional",
    ),
    "programs": Topic(
        "Compiling, control flow, modes and files",
        "`compile`, `export`, `custom_op`, `no_grad`, `autocast`, `save` and `load`",
        "amp autograd checkpoint compiler control exporting extension",
    ),
}
TITLES = {  # of the sections whose module's name makes none
    "compiled": "Compiling",
    "datatypes": "Dtypes",
    "definition": "Custom operators",
    "fft": "Transforms",
    "operators": "Control flow",
    "lu": "LU",
    "matmul": "Products",
    "mode": "Autocast",
    "tracing": "Exporting",
}

INTRODUCTION = """\
# Operators

`make generate` writes these pages from the code, and their examples run as tests.

```python
import oarlock as ol
import oarlock.nn.functional as F
```

Names, signatures and meanings are those of the Python Array API standard (2025.12) where it speaks,
and PyTorch's elsewhere. Operators also accept `dim=` for `axis=` and `keepdim=` for `keepdims=`, or
the reverse, and `out=`. Under **Also**, `x.f` is a method that takes `x` as the first argument, and
`x.f_` writes its result to `x`.
"""


def public_members():
    """Each public function and class, with its names, the one that it was defined under first."""
    names = defaultdict(list)
    for prefix, namespace in NAMESPACES.items():
        for name in namespace.__all__:
            member = getattr(namespace, name)
            if callable(member) and member.__module__.startswith("oarlock."):
                names[member].append(f"{prefix}.{name}")
    operators = {entry.function for entry in OPERATORS.values()}
    for name, member in sorted(vars(ol.Tensor).items()):
        if callable(member) and member in operators and (name[0] != "_" or member not in names):
            names[member].append(f"x.{name}")
    for member, spellings in names.items():
        spellings.sort(key=lambda name: name.rpartition(".")[2] != member.__name__)
        spellings.sort(key=lambda name: name.startswith("x."))
    del names[ol.Tensor]
    return names


def in_place_forms(names):
    methods = [f"{name.rpartition('.')[2]}_" for name in names]
    operators = {entry.function for entry in OPERATORS.values()}
    found = {name: vars(ol.Tensor).get(name) for name in methods}
    return [f"x.{name}" for name, method in found.items() if method and method not in operators]


class Spelled(str):
    __repr__ = str.__str__


def spelled(default):
    """A default as a user would write it, the same in every run."""
    if isinstance(default, ol.dtype):
        return Spelled(f"ol.{default}")
    return Spelled("...") if " at 0x" in repr(default) else default


def is_exception(member):
    return inspect.isclass(member) and issubclass(member, Exception)


def call(name, member):
    if isinstance(member, property) or is_exception(member):
        return name
    parameters = [
        x.replace(annotation=x.empty, default=spelled(x.default))
        for x in inspect.signature(member).parameters.values()
    ]
    return f"{name}{inspect.Signature(parameters[name.startswith('x.') :])}"


def prose_and_examples(member):
    paragraphs = inspect.cleandoc(member.__doc__ or "").split("\n\n")
    prose = " ".join(text for text in paragraphs if not text.startswith(">>>"))
    return " ".join(prose.split()), [text for text in paragraphs if text.startswith(">>>")]


def row(*cells):
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def section(introduction, members):
    """A table of `(member, names)` pairs, and then their examples."""
    rows, examples = [row("Call", "Meaning", "Also"), "|---|---|---|"], []
    for member, (name, *others) in sorted(members, key=lambda pair: pair[1][0].lower()):
        prose, shown = prose_and_examples(member)
        also = listed(others + in_place_forms([name, *others]))
        rows.append(row(f"`{call(name, member)}`", prose, also))
        examples += shown
    code = ["\n".join(["```pycon", *examples, "```"])] if examples else []
    return "\n\n".join([introduction, "\n".join(rows), *code])


def tensor_section(described):
    members = [
        (member, [f"x.{name}"])
        for name, member in vars(ol.Tensor).items()
        if name[0] != "_" and f"x.{name}" not in described
        if not (member.__doc__ or "").startswith("Internal")
    ]
    plain = sorted(call(name, member) for member, (name,) in members if not member.__doc__)
    introduction = f"{inspect.getdoc(ol.Tensor)} As in PyTorch, it also has {listed(plain)}."
    return section(introduction, [pair for pair in members if pair[0].__doc__])


def topic_of(module):
    for name, topic in TOPICS.items():
        if any(f"{module.__name__}.".startswith(f"oarlock.{x}.") for x in topic.modules.split()):
            return name
    raise ValueError(f"no page in TOPICS has {module.__name__}")


def sections_by_topic():
    names = public_members()
    by_module = defaultdict(list)
    for member, spellings in names.items():
        by_module[inspect.getmodule(member)].append((member, spellings))
    described = {name for row in names.values() for name in (*row, *in_place_forms(row))}
    found = {name: [] for name in TOPICS}
    for module, members in by_module.items():
        family = module.__name__.rpartition(".")[2]
        title = TITLES.get(family, family.replace("_", " ").capitalize())
        # Past its first paragraph, only a public module's docstring speaks to users.
        is_public = module in NAMESPACES.values()
        introduction = module.__doc__.strip() if is_public else module.__doc__.split("\n\n")[0]
        if all(map(is_exception, dict(members))):
            title, introduction = "Errors", "What these operators raise."
        found[topic_of(module)].append((title, section(introduction, members)))
    for sections in found.values():
        sections.sort(key=lambda pair: pair[0].lower())

    values = {f"ol.{name}": getattr(ol, name) for name in ol.__all__ if name[0] != "_"}
    rest = [name for name, x in values.items() if name not in described and x is not ol.Tensor]
    constants = listed(x for x in rest if not inspect.ismodule(values[x]))
    found["tensor"][:0] = ("Tensor", tensor_section(described)), ("Constants and types", constants)
    return found


def pages():
    """The text of each page, by its path."""
    index, found = [INTRODUCTION, row("Page", "Holds"), "|---|---|"], {}
    for name, sections in sections_by_topic().items():
        topic = TOPICS[name]
        index.append(row(f"[{topic.title}](operators/{name}.md)", topic.summary))
        links = [f"[{title}](#{re.sub(r'[^a-z]', '-', title.lower())})" for title, _ in sections]
        top = f"# {topic.title}\n\nPart of the [operator reference](../operators.md).\n"
        bodies = [f"## {title}\n\n{body}\n" for title, body in sections]
        found[DOCS / "operators" / f"{name}.md"] = "\n".join(
            [top, " ·\n".join(links) + "\n", *bodies]
        )
    return {DOCS / "operators.md": "\n".join(index) + "\n", **found}


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
