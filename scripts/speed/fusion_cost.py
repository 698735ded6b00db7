"""Latency and FLOPs against k for plain, fused and concatenated inference."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from matplotlib.figure import Figure
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from hf_retrieval_cls import RobertaForRetrievalAugmentedClassification, build_corpus
from hf_retrieval_cls.papers.corpus import CorpusRetrieval

from ..harness import BASE, Benchmark, median_seconds, run_benchmarks, save_figure, select
from ..records import Record, table
from ..tasks import load_splits

KS = (1, 2, 4, 8, 16, 32, 64)
BATCHES = (1, 8)
NAMES = {"plain": "Plain", "fusion": "Fusion alone", "fused": "Fusion with retrieval", "concat": "Concat"}
_CORPUS_ROWS = 2000


@cache
def _corpus(data_dir: Path | None) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory()
    build_corpus(load_splits("sst2", data_dir, 16, 13).pool[:_CORPUS_ROWS], folder.name, encoder=BASE)
    return folder


def measure(data_dir: Path | None, k: int, batch: int) -> Record:
    def build(**flags: Any) -> Any:
        model = RobertaForRetrievalAugmentedClassification.from_encoder(
            BASE, ["bad", "good"], objective="none", **flags
        )
        if flags:
            model.set_corpus(_corpus(data_dir).name)
        return model

    plain = build()
    fused = build(fusion="ordered-mask", fusion_k=k)
    concat = build(fusion="concat", fusion_k=k)
    texts = sorted((row["text"] for row in load_splits("sst2", data_dir, 16, 13).test), key=len)
    inputs = plain.tokenizer(texts[len(texts) // 2 :][:batch], padding=True, return_tensors="pt")
    layout = plain.config.layout
    segments = plain._parts.encoder.segmenter.segments(texts[len(texts) // 2 :][:batch], [None] * batch)
    neighbors = fused._parts.encoder.retrieval.neighbor_vectors(segments)

    def fusion_alone() -> None:
        with patch.object(CorpusRetrieval, "neighbor_vectors", lambda *_: neighbors):
            fused(**inputs)

    quick: dict[str, Any] = {"plain": lambda: plain(**inputs), "fusion": fusion_alone, "fused": lambda: fused(**inputs)}
    slow = {"concat": lambda: concat(**inputs)}
    flops = {}
    with torch.no_grad():
        seconds = median_seconds(quick, (15 if k < max(KS) else 45) // (1 if batch == 1 else 3))
        seconds |= median_seconds(slow, 1 if batch > 1 and k < max(KS) else 3)
        for name, work in (quick | slow).items():
            # The counter does not see inside the CPU's fused attention kernel.
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                work()
            flops[name] = counter.get_total_flops() / batch
    contexts = concat._parts.encoder.retrieval.neighbor_tokens(segments, concat.config.concat_max_length)
    return {
        "tokens": max(len(row.ids) for row in map(layout.assemble, segments)),
        "concat_tokens": max(len(row.ids) for row in map(layout.assemble, segments, contexts)),
        "ms_per_text": {name: round(1000 * value / batch, 2) for name, value in seconds.items()},
        "gflops_per_text": {name: round(value / 1e9, 3) for name, value in flops.items()},
    }


def report(records: list[Record]) -> str:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = [("ms_per_text", batch, f"Milliseconds per text, batch {batch}") for batch in BATCHES]
    for axes, (unit, batch, title) in zip(
        figure.subplots(1, 3), [*panels, ("gflops_per_text", 1, "GFLOPs per text")], strict=True
    ):
        rows = select(records, batch=batch)
        for name, label in NAMES.items():
            style = "--" if name == "fusion" else "-"
            axes.loglog([row["k"] for row in rows], [row[unit][name] for row in rows], style, marker=".", label=label)
        axes.set(title=title, xlabel="k")
        axes.set_xticks(KS, map(str, KS))
        axes.tick_params(which="minor", bottom=False, labelleft=False)
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=4)
    lines = []
    for row in select(records, k=max(KS)):
        ms = row["ms_per_text"]
        ratios = (ms["fusion"] / ms["plain"], ms["fused"] / ms["plain"], ms["concat"] / ms["fused"])
        tokens = f"{row['tokens']} / {row['concat_tokens']}"
        lines.append([row["batch"], tokens, f"{ms['plain']:.0f}", *(f"{ratio:.2f}" for ratio in ratios)])
    header = ["Batch, k = 64", "Tokens, plain / concat", "Plain, ms per text", "Fusion alone / plain"]
    header += ["With retrieval / plain", "Concat / with retrieval"]
    return f"![Latency and FLOPs against k]({save_figure(figure, 'fusion-cost')})\n\n{table(header, lines)}"


CASES = [{"k": k, "batch": batch} for k in KS for batch in BATCHES]
BENCHMARKS = [Benchmark("fusion-cost", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
