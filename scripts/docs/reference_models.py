"""Rebuild the reference models, write their cards to model_cards/, and optionally push them."""

import argparse
from pathlib import Path
from typing import Any

from hf_retrieval_cls import RetrievalTrainer, RetrievalTrainingArguments, evaluate_model, fit
from hf_retrieval_cls.evaluation.evaluation import record_results
from hf_retrieval_cls.model.card import card_text

from ..harness import BASE, SMALL
from ..papers.plans import RETRIEVAL_METHODS, YU_PROMPTS
from ..records import ROOT
from ..tasks import SEEDS, Rows, load_splits

_TEMPLATE, _WORDS = YU_PROMPTS["sst2"]
_SST2 = {"encoder": BASE, "template": _TEMPLATE, "label_words": _WORDS, **RETRIEVAL_METHODS["R-L"]}
MODELS: dict[str, tuple[str, int, str, dict[str, Any]]] = {
    "sst2-prompt-r-l": ("sst2", 16, "Socher et al. (2013)", _SST2),
    "trec-refusion": ("trec", 16, "Li and Roth (2002)", {"encoder": SMALL, "fusion": "search"}),
    "banking77-default": ("banking77", 5, "Casanueva et al. (2020), under CC BY 4.0", {}),
}
_CONTROLS = "[The papers' experiments](../docs/papers.md) compare these methods with controls that retrieve nothing."


def _use_of_neighbors(model: Any, rows: Rows, folder: Path) -> str:
    metrics = RetrievalTrainer(model, RetrievalTrainingArguments(folder, diagnostics=True)).evaluate(rows)
    return (
        f"With random examples in the place of the retrieved ones its accuracy is "
        f"{metrics['eval_random_neighbor_accuracy']:.3f}, and the top neighbor's median weight is "
        f"{metrics['eval_top_neighbor_weight']:.2f}. That shows how much it depends on them, not that they help."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(MODELS)}")
    parser.add_argument("--data-dir", type=Path, help="without it, data comes from the Hub")
    parser.add_argument("--output-dir", type=Path, default=ROOT / "out", help="where the models are saved")
    parser.add_argument("--push-to", metavar="OWNER", help="upload each as the private repository OWNER/NAME")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()!r}. Use one of: {', '.join(MODELS)}")
    for name in args.names or MODELS:
        task, shots, credit, options = MODELS[name]
        splits = load_splits(task, args.data_dir, shots, SEEDS[0], test_rows=1000)
        model = fit(splits.train, eval_file=splits.validation if "fusion" in options else None, **options)
        note = f"It is one run, at {shots} shots, and the data is by {credit}."
        if model.config.has_unlabelled_neighbors:
            note += f" {_use_of_neighbors(model, splits.test, args.output_dir)}"
        record_results(model, evaluate_model(model, splits.test) | {"data": f"{task}-test"}, note)
        model.save_pretrained(args.output_dir / name)
        address = f"{args.push_to}/{name}" if args.push_to else f"out/{name}"
        card = card_text(model, model._parts.store.memory, address)
        if model.config.readout == "mixture":
            card += f"\n{_CONTROLS}\n"
        card += f"\n## Rebuild\n\n`python -m scripts.docs.reference_models {name}`\n"
        (ROOT / "model_cards").mkdir(exist_ok=True)
        (ROOT / "model_cards" / f"{name}.md").write_text(card, encoding="utf-8")
        if args.push_to:
            model.push_to_hub(address)


if __name__ == "__main__":
    main()
