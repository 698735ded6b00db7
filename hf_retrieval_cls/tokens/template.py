"""Templates as users write them. A saved model has its own as token ids, and needs none of this."""

import string

from ..support.errors import UsageError, quote_value

SINGLE_TEMPLATE = "{text} It was{mask}."
PAIR_TEMPLATE = "{text}?{mask}, {text_pair}"
_FIELDS = {"text": "text", "text_pair": "text_pair", "aspect": "text_pair", "mask": "mask"}


def parse_template(template: str) -> list[tuple[str, str | None]]:
    """Split the template into (literal, the field that follows it) pairs."""
    fix = f"Write it like {SINGLE_TEMPLATE!r} or {PAIR_TEMPLATE!r}, and double any brace that is meant literally."
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise UsageError(f"template={quote_value(template)} has an unmatched brace. {fix}") from error
    for _, name, spec, conversion in parts:
        if name is not None and (name not in _FIELDS or spec or conversion):
            raise UsageError(f"template={quote_value(template)} has the unknown field {{{name}}}. {fix}")
    parsed: list[tuple[str, str | None]] = []
    for literal, name, _, _ in parts:
        before = parsed.pop()[0] if parsed and parsed[-1][1] is None else ""  # a doubled brace parts a literal
        parsed.append((before + literal, _FIELDS[name] if name else None))
    names = [name for _, name in parsed]
    if names.count("text") != 1 or names.count("mask") > 1 or names.count("text_pair") > 1:
        raise UsageError(f"template={quote_value(template)} needs {{text}} once, and no field twice. {fix}")
    return parsed


def has_field(template: str | None, field: str) -> bool:
    return template is not None and any(name == field for _, name in parse_template(template))


def check_template(template: str, *, needs_mask: bool) -> None:
    parse_template(template)
    if needs_mask and not has_field(template, "mask"):
        raise UsageError(f"template={quote_value(template)} has no {{mask}}, which the head reads. Add one.")
