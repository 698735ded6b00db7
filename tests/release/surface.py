"""Lists the public surface. At a release, `python -m tests.release.surface COMMIT` records it for good."""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import hf_retrieval_cls
from hf_retrieval_cls.cli.main import main
from hf_retrieval_cls.server.app import new_app
from hf_retrieval_cls.server.settings import Settings

HERE = Path(__file__).parent
EXPORT = HERE.parent / "fixtures" / "format-2" / "exported"
EXPORT_METHODS = (
    "predict explain encode labels threshold threshold_is_stale estimate examples add_examples relabel remove_examples "
    "rename_class merge_classes drop_class describe_classes set_threshold history undo save_pretrained"
)
PRIVATE = ("parts", "key_widths", "has_common_direction", "layout", "space")


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("hf_retrieval_cls")


def _parameters(name, function):
    """Position matters only where a caller can use it."""
    facts = []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            facts.append(f"{name}({parameter.kind.description})")
            continue
        facts.append(f"{name}({parameter.name})")
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            facts.append(f"{name}({parameter.name} at {position})")
        if parameter.default is not parameter.empty:
            facts.append(f"{name}({parameter.name}={parameter.default!r})")
    return facts


def _members(name, kind):
    facts = []
    for member in dir(kind):
        value = inspect.getattr_static(kind, member)
        value = getattr(value, "fget", None) or getattr(value, "__func__", value)
        if inspect.isfunction(value) and _is_ours(value) and not member.startswith("_") and member not in PRIVATE:
            facts += [f"{name}.{member}", *_parameters(f"{name}.{member}", value)]
    if name in ("Prediction", "Neighbor", "RetrievalTrainer") or name.endswith("Classification"):
        facts += _parameters(name, kind)
    elif dataclasses.is_dataclass(kind):
        own = {field for base in kind.__mro__ if _is_ours(base) for field in inspect.get_annotations(base)}
        fields = [field for field in dataclasses.fields(kind) if field.name in own and field.name != "format_version"]
        facts += [f"{name}.{field.name}={field.default!r}" for field in fields]
    return facts


def _command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main([*words, "--help"])
    text, name = output.getvalue(), " ".join(["retrieval-cls", *words])
    facts = [name, *(f"{name} {flag}" for flag in re.findall(r"(?:^  |, )(--[\w-]+)", text, re.MULTILINE))]
    for action in re.findall(r"^    ([a-z-]+)", text, re.MULTILINE):
        facts += _command(*words, action)
    return facts


def _shapes(name, schema, schemas):
    """Each type, limit and default that a schema allows, with those of its fields."""
    if "$ref" in schema:
        return _shapes(name, schemas[schema["$ref"].rpartition("/")[2]], schemas)
    facts = [fact for option in schema.get("anyOf", []) for fact in _shapes(name, option, schemas)]
    facts += [
        f"{name} {rule}={schema[rule]!r}" for rule in ("type", "default", "maxItems", "maximum") if rule in schema
    ]
    facts += [f"{name} may be {value!r}" for value in schema.get("enum", [])]
    if "items" in schema:
        facts += _shapes(f"{name}[]", schema["items"], schemas)
    if "properties" in schema:
        facts.append(f"{name} requires {sorted(schema.get('required', []))}")
        for field, own in schema["properties"].items():
            facts += _shapes(f"{name}.{field}", own, schemas)
    return facts


def _routes(folder):
    api = new_app(Settings(str(folder))).openapi()
    schemas = api["components"]["schemas"]
    facts = []
    for path, methods in api["paths"].items():
        for method, route in methods.items():
            name = f"{method.upper()} {path}"
            facts += [f"{name} answers {status}" for status in route["responses"]]
            for parameter in route.get("parameters", []):
                facts += _shapes(f"{name} ?{parameter['name']}", parameter["schema"], schemas)
            if "requestBody" in route:
                facts += _shapes(f"{name} body", route["requestBody"]["content"]["application/json"]["schema"], schemas)
    return facts


def _export():
    """The methods of a loaded export, and the routes of a server on it."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(EXPORT, Path(scratch, "export"))
        members = _members("An export", type(hf_retrieval_cls.load(folder)))
        documented = [fact for fact in members if re.match(r"An export\.(\w+)", fact)[1] in EXPORT_METHODS.split()]
        return [fact for fact in documented if "(" in fact or "=" not in fact] + _routes(folder)


def surface():
    """One line per name, argument, default, field, command, flag, route and field of a body."""
    facts = _command() + _export()
    for name in hf_retrieval_cls.__all__:
        thing = getattr(hf_retrieval_cls, name)
        facts += [name, *(_members(name, thing) if inspect.isclass(thing) else _parameters(name, thing))]
    return sorted(set(facts))


if __name__ == "__main__":
    (HERE / f"surface-{sys.argv[1]}.json").write_text(json.dumps(surface(), indent=0) + "\n")
