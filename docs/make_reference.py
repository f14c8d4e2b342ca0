"""Writes docs/reference.md from the docstrings of the public names."""

import functools
import inspect
import re
from pathlib import Path

import pgmfast

SECTIONS = {
    "data": "Data",
    "models": "Models",
    "learning": "Learning",
    "density": "Densities",
    "io": "Files",
    "plot": "Pictures",
    "core": "Factors, settings and errors",
}


def signature(function):
    """The parameters as a caller writes them, without annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return str(inspect.Signature(bare))


def prose(item):
    """A docstring as Markdown: NumPy-style sections become lists, and examples become code."""
    text = inspect.getdoc(item) or ""
    text = re.sub(r"(?m)^(>>> .*(?:\n.+)*)", r"```pycon\n\1\n```", text)
    parts = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", text)
    for i in range(1, len(parts), 2):
        entries = re.sub(r"(?m)^(\S.*)\n {4}", r"- `\1`: ", parts[i + 1])
        parts[i : i + 2] = f"**{parts[i]}**\n\n", parts[i + 1] if "```" in parts[i + 1] else entries
    return "".join(parts).strip()


def members(cls):
    """The public methods and properties that pgmfast defines for a class."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        is_property = isinstance(member, property | functools.cached_property)
        function = getattr(member, "fget", None) or getattr(member, "func", None) or getattr(cls, name, None)
        ours = callable(function) and (getattr(function, "__module__", "") or "").startswith("pgmfast")
        if ours and not name.startswith("_"):
            yield name + ("" if is_property else signature(function)), prose(function)


def entry(name, item):
    is_error = inspect.isclass(item) and issubclass(item, BaseException)
    yield f"### {name}"
    if not is_error:
        yield f"`{name}{signature(item)}`"
    yield prose(item)
    if inspect.isclass(item):
        indented = ((call, re.sub(r"\n(?=.)", "\n  ", text)) for call, text in members(item))
        yield "\n".join(f"- `.{call}`{': ' * bool(text)}{text}" for call, text in indented)


def reference():
    items = {name: getattr(pgmfast, name) for name in pgmfast.__all__}
    for module_name, module in [(name, item) for name, item in items.items() if inspect.ismodule(item)]:
        del items[module_name]
        items |= {f"{module_name}.{name}": getattr(module, name) for name in module.__all__}
    blocks = ["# Reference", "Every name is reached as `pgmfast.NAME`. `make reference` writes this page."]
    for layer, title in SECTIONS.items():
        blocks.append(f"## {title}")
        for name, item in items.items():
            if item.__module__.split(".")[1] == layer:
                blocks.extend(entry(name, item))
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8")
