"""The model card. It names classes and counts, and never quotes an example."""

import html
import re
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

CARD_MARK = "<!-- Generated on every save. Delete this line to keep your own changes. -->"
_MAX_CLASSES_LISTED = 200
_METRICS = {"accuracy": "Accuracy", "macro_f1": "Macro F1", "ece": "Expected calibration error"}

_CITATIONS = {
    "retrieval": "- Yu et al. (2023). *Retrieval-Augmented Few-shot Text Classification*.",
    "fusion": (
        "- Wu et al. (2024). *Improving Natural Language Understanding with Computation-Efficient Retrieval "
        "Representation Fusion*. arXiv:2401.02993."
    ),
}


def model_card(model: Any, address: str) -> ModelCard:
    config, state = model.config, model._state()
    encoder = _public_name(config.encoder_name)
    sections = [
        CARD_MARK,
        f"# {_text(Path(address).name or 'Classifier')}",
        f"A few-shot text classifier on {_text(encoder)}, made with hf_retrieval_cls. It has {len(state.classes):,} "
        f"classes and a memory of {len(state):,} labelled examples"
        + (", saved without their texts." if None in state.texts else ", whose texts are saved with the weights."),
        "## Use",
        _usage(address, has_pairs=any(state.text_pairs) or "text_pair" in config.template_ids),
        "## Results",
        _results(state),
        "## Classes",
        _classes(state),
        "## Settings",
        *(
            [f"The encoder was chosen from the data. {_text(state.report['choice'])}"]
            if "choice" in state.report
            else []
        ),
        _table(["Setting", "Value"], _settings(model, state)),
        "## Limits",
        _limits(config, state),
        "## Citations",
        "\n".join([_CITATIONS["retrieval"], *([_CITATIONS["fusion"]] if config.fusion != "none" else [])]),
    ]
    return ModelCard(f"---\n{_metadata(model, state, address).to_yaml()}\n---\n\n" + "\n\n".join(sections) + "\n")


def _metadata(model: Any, state: Any, address: str) -> ModelCardData:
    results = state.report.get("results", {})
    current = results.get("edits") == state.edits
    encoder = model.config.encoder_name
    return ModelCardData(
        library_name="transformers",
        pipeline_tag="text-classification",
        base_model=encoder if _public_name(encoder) == encoder and not Path(encoder).exists() else None,
        tags=["few-shot", "retrieval-augmented", "hf_retrieval_cls", *(model.model_tags or [])],
        model_name=Path(address).name or "classifier",
        eval_results=[
            EvalResult(
                task_type="text-classification",
                dataset_type=re.sub(r"[^\w.-]+", "-", results["data"]),
                dataset_name=results["data"],
                metric_type=name,
                metric_name=title,
                metric_value=round(results[name], 4),
            )
            for name, title in _METRICS.items()
            if current and name in results
        ]
        or None,
    )


def _usage(address: str, has_pairs: bool) -> str:
    text = '{"text": "Your text", "text_pair": "Its second text"}' if has_pairs else '"Your text"'
    arguments = '"Your text", "Its second text"' if has_pairs else '"Your text"'
    # Backticks as escapes, so that a folder's name cannot close the block.
    name = repr(address).replace("`", r"\x60")
    if '"' not in address:
        name = f'"{name[1:-1]}"'  # as code formatters write it
    return f"""```python
from transformers import pipeline

classifier = pipeline("text-classification", model={name}, trust_remote_code=True)
print(classifier({text}))

for neighbor in classifier.model.explain({arguments}).neighbors:
    print(neighbor.weight, neighbor.label, neighbor.text)
```"""


def _results(state: Any) -> str:
    results = state.report.get("results")
    if not results:
        return "None were measured. `retrieval-cls evaluate MODEL DATA --save-results` records them here."
    rows = [[title, f"{results[name]:.4f}"] for name, title in _METRICS.items() if name in results]
    notes = [f"Measured on {results['rows']:,} rows of {_text(results['data'])} that the model had not seen."]
    if results.get("note"):
        notes.append(_text(results["note"]))
    if results["edits"] != state.edits:
        notes.append("The memory has been edited since, so these figures may no longer hold.")
    return " ".join(notes) + "\n\n" + _table(["Metric", "Value"], rows)


def _classes(state: Any) -> str:
    counts = state.labels.bincount(minlength=len(state.classes)).tolist()
    rows = [[label, count] for label, count in zip(state.classes, counts, strict=True)]
    more = len(rows) - _MAX_CLASSES_LISTED
    return _table(["Label", "Examples"], rows[:_MAX_CLASSES_LISTED]) + (f"\n\nAnd {more:,} more." if more > 0 else "")


def _settings(model: Any, state: Any) -> list[list[Any]]:
    config = model.config
    names = ["objective", "fusion", "head", "use_memory_labels", "num_neighbors", "template", "label_words"]
    names += {"r-l": ["ranking_form"], "em-l": ["em_form"], "static": ["static_metric"]}.get(config.objective, [])
    settings = {name: getattr(config, name) for name in names}
    if config.fusion != "none":
        settings |= {
            "fusion_k": config.fusion_k,
            "query_encoder": f"{_public_name(config.query_encoder)}, first {config.query_layers} layers",
            "corpus rows": model.corpus.manifest().get("rows"),
        }
    if config.fusion == "search":
        choices = list(model.fusion.architecture().values())
        settings["sites"] = ", ".join(f"{choices.count(name)} {name}" for name in config.fusion_candidates)
    settings |= state.report.get("training", {})
    return [[name, value] for name, value in settings.items() if value is not None]


def _limits(config: Any, state: Any) -> str:
    calibration = state.calibration
    limits = [
        f"It reads the first {config.max_length} tokens of an input, and gives exactly one of its classes.",
        f"Scores were calibrated on {calibration['rows']:,} rows that the encoder had not trained on."
        if "temperature" in calibration
        else "Scores are not calibrated.",
        "Removing an example from the memory does not remove what the encoder learned from it.",
        "It inherits the languages and biases of its encoder and its few examples.",
    ]
    if "threshold" in calibration:
        limits.append(f"`predict` abstains under a score of {calibration['threshold']:.3f}; the pipeline does not.")
    return "\n".join(f"- {limit}" for limit in limits)


def _public_name(encoder: str) -> str:
    """A local folder's path says something about the machine and nothing to a reader."""
    return encoder if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", encoder) else Path(encoder).name


def _table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _text(value: Any) -> str:
    """Users' words, made inert as Markdown and as HTML."""
    flat = html.escape(" ".join(str(value).split()), quote=False)
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@", lambda match: "\\" + match[0], flat)
