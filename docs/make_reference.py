"""Write reference.md from the docstrings of the names in `sonomesh/__init__.pyi`."""

import ast
import doctest
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import sonomesh

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# Python reference

Every name here is importable from `sonomesh`; the examples assume that it has been imported, and
numpy as `np`. Lengths are in metres, with z up from the floor. `Floats`, `Integers` and
`Complexes` are numpy arrays, whose shapes are given like `(channels, samples)`. The
[glossary](glossary.md) explains the terms. `make reference` writes this page from docstrings."""

Definition = ast.ClassDef | ast.FunctionDef


def definitions(name: str) -> Iterator[tuple[str, Definition]]:
    """A public name's definition, and then those of its public methods and properties."""
    [definition] = ast.parse(inspect.getsource(getattr(sonomesh, name))).body
    assert isinstance(definition, Definition)
    yield name, definition
    if isinstance(definition, ast.ClassDef):
        for member in definition.body:
            if isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
                yield f"{name}.{member.name}", member


def signature(name: str, definition: Definition) -> str:
    """As it is called, with its defaults. The docstrings say what the arguments are."""
    if isinstance(definition, ast.FunctionDef):
        result = ast.unparse(definition.returns or ast.Constant(None)).replace("'", "")
        if any("property" in ast.unparse(each) for each in definition.decorator_list):
            return f"{name}: {result}"
        return f"{name}({_arguments(definition)}) -> {result}"
    for member in definition.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return f"{name}({_arguments(member)})"
    fields = [_field(member) for member in definition.body if isinstance(member, ast.AnnAssign)]
    return f"{name}({', '.join(f for f in fields if not f.startswith('_')) or '...'})"


def _arguments(function: ast.FunctionDef) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args))


def _field(field: ast.AnnAssign) -> str:
    name = ast.unparse(field.target)
    if field.value is None:
        return name
    return f"{name}={'...' if isinstance(field.value, ast.Call) else ast.unparse(field.value)}"


def markdown(docstring: str) -> Iterator[str]:
    """Paragraphs stay, examples are fenced, and a section such as `Args:` becomes a list."""
    for paragraph in docstring.split("\n\n"):
        heading, _, items = paragraph.partition("\n")
        if doctest.DocTestParser().get_examples(paragraph):
            yield f"```pycon\n{paragraph}\n```"
        elif re.fullmatch(r"\w+:", heading):
            listed = re.sub(r"(?m)^    (\w[\w, ]*):", r"- `\1`:", items)
            yield heading + "\n\n" + re.sub(r"(?m)^ +", "  ", listed)
        else:
            yield paragraph


def reference() -> str:
    parts = [INTRODUCTION]
    stub = Path(sonomesh.__file__).with_suffix(".pyi").read_text(encoding="utf-8")
    for heading, public in re.findall(r"(?m)^(## .*)$| as (\w+),?$", stub):
        parts.append(heading or f"### {public}")
        for name, definition in definitions(public) if public else ():
            parts.append(f"**`{signature(name, definition)}`**")
            parts += markdown(ast.get_docstring(definition) or "")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
