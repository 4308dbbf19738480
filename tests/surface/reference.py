"""The pages of the API reference, from the source's signatures and docstrings."""

from surface.python_names import hooks, public_names, signature

_FOR_USERS = (
    *("tolka", "tolka.text", "tolka.models", "tolka.converters", "tolka.errors"),
    *("tolka.engine.cancellation", "tolka_speech", "tolka_server", "tolka_ray"),
)
_NOTE = "<!-- Written by `pytest tests/surface --update`, from the source's docstrings. -->"
_USERS = """# API reference

The [public names](compatibility.md) for running models. [Text API](text-api.md) and
[token API](token-api.md) are the guides, and the [plugin reference](plugin-api.md) has the rest.
"""
_AUTHORS = """# Plugin API reference

The [public names](compatibility.md) for extending Tolka. [Plugins](plugins.md) and
[backends](backends.md) are the guides, and the [API reference](api.md) has the rest.
"""


def pages():
    modules = public_names()
    ranks = {module: _rank(module) for module in modules}
    users = sorted((module for module in modules if ranks[module] is not None), key=ranks.get)
    listed = "\n".join(["## Hooks\n", *map(_entry, hooks())])
    return {
        "docs/api.md": _page(_USERS, users),
        "docs/plugin-api.md": _page(_AUTHORS, [m for m in modules if m not in users], listed),
    }


def _rank(module):
    name = "tolka_speech" if module.startswith("tolka_speech.") else module
    return _FOR_USERS.index(name) if name in _FOR_USERS else None


def _page(introduction, modules, *more):
    contents = ",\n".join(f"[`{module}`](#{module.replace('.', '')})" for module in modules)
    parts = [_NOTE, introduction.strip(), contents, *more]
    for module in modules:
        names = public_names()[module]
        parts.append(f"## `{module}`")
        parts.append("\n".join(_entry(name) for name in names if name.members is None))
        for name in (name for name in names if name.members is not None):
            parts += [f"### `{name.name}`", *_class(name)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _class(name):
    bases = "".join(f"Inherits from `{base}`. " for base in name.bases)
    yield f"{bases}{_flowed(name.summary)}".strip()
    given = name.parameters
    if given:
        yield f"`{signature(name, typed=True)}`"
    shown = {each.arg for each in (*given.args, *given.kwonlyargs)} if given else ()
    # A field that the constructor shows needs no line, unless there is more to say.
    yield "\n".join(_entry(m) for m in name.members if m.summary or m.name not in shown)


def _entry(name):
    notes = _flowed(f"{'Abstract.' * name.is_abstract} {name.summary}")
    return f"- `{signature(name, typed=True)}`" + f"<br>{notes}" * bool(notes)


def _flowed(text):
    return " ".join(text.split())
