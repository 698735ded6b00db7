"""Size, speed and recall of the corpus index, on synthetic clustered vectors."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import faiss
import numpy as np
import torch

from hf_retrieval_cls.papers.corpus import INDEX, Searcher, map_arrays, read_corpus_manifest, verified_files
from hf_retrieval_cls.papers.indexing import CorpusWriter

from ..harness import Benchmark, in_new_process, median_seconds, run_benchmarks, timed
from ..records import Record, table

_WIDTH = 768
_CLUSTERS = 200
_BLOCK = 10_000
_QUERIES = 256
_K = 64


def vectors(rows: int, seed: int) -> Iterator[torch.Tensor]:
    """Overlapping Gaussian clusters whose variance falls with the dimension's rank, as that of text vectors does."""
    shape = torch.Generator().manual_seed(0)
    spectrum = torch.arange(1, _WIDTH + 1) ** -0.5
    centers = torch.randn(_CLUSTERS, _WIDTH, generator=shape)
    order = torch.randperm(_WIDTH, generator=shape)
    generator = torch.Generator().manual_seed(seed)
    for start in range(0, rows, _BLOCK):
        size = min(_BLOCK, rows - start)
        cluster = torch.randint(_CLUSTERS, (size,), generator=generator)
        yield (centers[cluster] + torch.randn(size, _WIDTH, generator=generator)) * spectrum[order]


def build(folder: Path, rows: int) -> Record:
    writer = CorpusWriter(folder, _WIDTH, {"encoder": "synthetic", "layers": 0, "encoder_checksum": ""})
    seconds = 0.0
    for block in vectors(rows, seed=1):
        texts = [f"Synthetic text number {writer.rows + row}" for row in range(len(block))]
        started = time.perf_counter()
        writer.append(texts, block.numpy(), "")
        seconds += time.perf_counter() - started
    seconds += timed(lambda: writer.finish(progress=False))[1]
    return {"seconds": round(seconds, 1), "disk_gb": sum(path.stat().st_size for path in folder.iterdir()) / 1e9}


def search(folder: Path) -> Record:
    paths = verified_files(read_corpus_manifest(folder), lambda name: folder / name)
    searcher = Searcher(map_arrays(paths, _WIDTH), faiss.read_index(str(paths[INDEX])))
    batches = np.split(next(vectors(_QUERIES, seed=2)).numpy(), _QUERIES // 32)

    def ask() -> np.ndarray:
        rows = [searcher.nearest(batch, _K, np.zeros((32, 1), np.int64)) for batch in batches]
        for found in rows:
            searcher.vectors(found)
        return np.concatenate(rows)

    return {"found": ask(), "ms_per_query": 1000 * median_seconds({"ask": ask}, 3)["ask"] / _QUERIES}


def measure(data_dir: Path | None, rows: int) -> Record:
    with TemporaryDirectory() as folder:
        built = in_new_process(build, Path(folder), rows)
        searched = in_new_process(search, Path(folder))
    queries = next(vectors(_QUERIES, seed=2))
    exact = torch.cat([torch.cdist(queries, block) for block in vectors(rows, seed=1)], 1).topk(_K, largest=False)
    hits = [len(set(a) & set(b)) for a, b in zip(searched.pop("found").tolist(), exact.indices.tolist(), strict=True)]
    return {"build": built, "search": searched, "recall_at_64": sum(hits) / (_K * _QUERIES)}


def report(records: list[Record]) -> str:
    header = ["Vectors", "Disk, GB", "Build, s", "Build peak, GB", "Query, ms", "Query peak, GB", "Recall at 64"]
    rows = [
        [
            *(f"{row['rows']:,}", f"{row['build']['disk_gb']:.2f}", f"{row['build']['seconds']:.0f}"),
            *(row["build"]["peak_gb"], f"{row['search']['ms_per_query']:.2f}", row["search"]["peak_gb"]),
            f"{row['recall_at_64']:.3f}",
        ]
        for row in records
    ]
    return table(header, rows)


CASES = [{"rows": 100_000}, {"rows": 1_000_000}]
BENCHMARKS = [Benchmark("index-scale", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
