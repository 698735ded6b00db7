"""The model card. It names classes and counts, and never quotes an example."""

import html
import re
from collections import Counter
from functools import cache
from pathlib import Path

import yaml
from huggingface_hub import EvalResult, ModelCardData
from huggingface_hub.repocard import REGEX_YAML_BLOCK
from jinja2 import Environment, StrictUndefined, Template

from ..evaluation.estimate import describe_miss, what_figures_are_about
from ..memory.memory import Memory
from ..storage.manifest import card_mark
from ..support import LEAST_TRANSFORMERS, JsonObject
from .network import RetrievalPreTrainedModel

_FORMAT_1_MARK = "<!-- Generated on every save. Delete this line to keep your own changes. -->"
_METRICS = {"accuracy": "Accuracy", "micro_f1": "Micro F1", "macro_f1": "Macro F1", "ece": "Expected calibration error"}


class _Code(str):
    """Text that goes into the card as it is."""


def card_text(model: RetrievalPreTrainedModel, memory: Memory, address: str, earlier: str | None = None) -> str:
    """Write the card of a model that loads by `address`. Metadata that was added to the `earlier` card is kept."""
    config = model.config
    body = _template().render(
        title=Path(address).name or "Classifier",
        encoder=public_name(config.encoder_name),
        config=config,
        memory=memory,
        space=memory.space,
        counts=[(label, memory.class_sizes[label]) for label in memory.labels],
        has_texts=all(example.text is not None for example in memory.own_examples),
        has_pairs=any(memory.text_pairs) or "text_pair" in config.template_ids,
        least_transformers=LEAST_TRANSFORMERS,
        address_literal=_literal(address),
        results=memory.report.get("results"),
        estimate=memory.report.get("estimate"),
        about=_Code(what_figures_are_about(memory)),
        miss=describe_miss(memory),
        sources=Counter(example.source for example in memory.own_examples),
        guesses=sum(example.kind == "unlabelled" for example in memory.examples),
        metrics=_METRICS,
        settings=_settings(model, memory),
    )
    metadata = _metadata(model, memory, address, _split(earlier or "")[0] or {})
    return f"---\n{metadata.to_yaml()}\n---\n\n{card_mark(body)}\n\n{body}"


def is_generated(card: str) -> bool:
    """Say whether writing the card again would lose nobody's words."""
    metadata, body = _split(card)
    first_line, _, rest = body.lstrip().partition("\n")
    return metadata is not None and (not first_line or first_line.strip() in (card_mark(rest), _FORMAT_1_MARK))


def _split(card: str) -> tuple[JsonObject | None, str]:
    """Return the card's metadata, or None where that is not valid, and its text."""
    match = REGEX_YAML_BLOCK.search(card)
    if not match:
        return {}, card
    try:
        metadata = yaml.safe_load(match[2]) or {}
    except yaml.YAMLError:
        metadata = None
    return metadata if isinstance(metadata, dict) else None, card[match.end() :]


@cache
def _template() -> Template:
    environment = Environment(finalize=_inert, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["number"] = "{:,}".format
    environment.filters["percent"] = "{:.1%}".format
    return environment.from_string(Path(__file__).with_name("card_template.md").read_text(encoding="utf-8"))


def _metadata(model: RetrievalPreTrainedModel, memory: Memory, address: str, earlier: JsonObject) -> ModelCardData:
    results: JsonObject = dict(memory.report.get("results", {}))
    encoder = model.config.encoder_name
    measured = [
        EvalResult(
            task_type="text-classification",
            dataset_type=re.sub(r"[^\w.-]+", "-", results["data"]),
            dataset_name=_visible(results["data"]),
            metric_type=name,
            metric_name=title,
            metric_value=round(results[name], 4),
        )
        for name, title in _METRICS.items()
        if name in results and results["edits"] == memory.revision
    ]
    added_tags = earlier["tags"] if isinstance(earlier.get("tags"), list) else []
    ours: JsonObject = {
        "library_name": "transformers",
        "pipeline_tag": "text-classification",
        "base_model": encoder if public_name(encoder) == encoder and not Path(encoder).exists() else None,
        "tags": ["few-shot", "retrieval-augmented", "hf_retrieval_cls", *(model.model_tags or []), *added_tags],
        "model_name": _visible(Path(address).name) or "classifier",
        "eval_results": measured or None,
    }
    return ModelCardData(**{name: value for name, value in earlier.items() if name != "model-index"} | ours)


def _settings(model: RetrievalPreTrainedModel, memory: Memory) -> JsonObject:
    config = model.config
    training = memory.report.get("training", {})
    is_trained = bool(training.get("steps"))
    names = ["readout", "num_neighbors", "template", "fusion"]
    # The kernel reads none of the papers' parts, and without a step no objective has been followed.
    if is_trained or config.readout == "mixture":
        names += ["head", "use_memory_labels", "label_words"]
    if is_trained or (config.readout == "mixture" and config.objective in ("none", "static")):
        forms = {
            "r-l": ["similarity", "ranking_form"],
            "em-l": ["similarity", "em_form"],
            "joint": ["similarity"],
            "static": ["static_metric"],
        }
        names += ["objective", *forms.get(config.objective, [])]
    if is_trained and config.has_term:
        names += [name for name in ("likelihood_weight", "term_weight") if getattr(config, name) != 1]
    settings = {name: getattr(config, name) for name in names}
    if config.fusion != "none":
        settings |= {
            "fusion_k": config.fusion_k,
            "query_encoder": f"{public_name(config.query_encoder)}, first {config.query_layers} layers",
            "corpus rows": model.corpus.manifest().get("rows"),
        }
    if config.fusion == "search":
        choices = list(model.fusion.architecture().values())
        settings["sites"] = ", ".join(f"{choices.count(name)} {name}" for name in config.fusion_candidates)
    return settings | (training if is_trained else {"steps": 0})


def public_name(encoder: str) -> str:
    """Drop a local folder's path, which says something about the machine and nothing to a reader."""
    return encoder if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", encoder) else Path(encoder).name


def _literal(address: str) -> _Code:
    # Backticks as escapes, so that a folder's name cannot close the block.
    literal = repr(address).replace("`", r"\x60")
    return _Code(literal if '"' in address else f'"{literal[1:-1]}"')


def _visible(text: str) -> str:
    """Escape control characters, and those that reverse the direction of a line."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)


def _inert(value: object) -> str:
    """Escape users' words, so that they have no effect as Markdown, as HTML or on a terminal."""
    if isinstance(value, _Code):
        return value
    flat = html.escape(_visible(" ".join(str(value).split())), quote=False)
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@", lambda match: "\\" + match[0], flat)
