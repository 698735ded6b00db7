"""`predict` from a folder of Parquet to Parquet: whether its peak memory grows with the rows."""

from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow
from pyarrow import parquet
from transformers import AutoConfig, AutoModel, AutoTokenizer, set_seed

from hf_retrieval_cls import fit

from ..command import run_command
from ..harness import SMALL, Benchmark, run_benchmarks
from ..records import Record
from ..tasks import SEEDS, load_splits

FILES = 4


def tiny_encoder(folder: Path) -> str:
    """Save a tiny random encoder with MiniLM's tokenizer, so that the memory is that of everything around it."""
    set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    AutoModel.from_config(AutoConfig.from_pretrained(SMALL, **sizes)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)
    return str(folder)


def measure(data_dir: Path | None, rows: int) -> Record:
    splits = load_splits("banking77", data_dir, 5, SEEDS[0], test_rows=3000)
    short = [" ".join(row["text"].split()[:6]) for row in splits.test]
    # The number makes every text another, so that nothing is gained from repeats.
    texts = [f"{text} {number:x}" for number, text in enumerate(islice(cycle(short), rows))]
    with TemporaryDirectory() as scratch:
        folder, backlog, output = (Path(scratch, name) for name in ("model", "backlog", "scored.parquet"))
        fit(splits.train, encoder=tiny_encoder(Path(scratch, "encoder")), quality="instant").export(folder)
        backlog.mkdir()
        whole = pyarrow.table({"id": range(rows), "text": texts})
        for part in range(FILES):
            parquet.write_table(whole[rows * part // FILES : rows * (part + 1) // FILES], backlog / f"{part}.parquet")
        peak = run_command("predict", folder, backlog, "--output", output)
        assert parquet.read_table(output, columns=["id", "text"]).equals(whole)
    return {"peak_mb": peak}


def report(records: list[Record]) -> str:
    peaks = " and ".join(f"{run['peak_mb']:.0f} MB for {run['rows']:,} rows" for run in records)
    return f"The peak memory is {peaks}."


BENCHMARKS = [Benchmark("backlog", [{"rows": 100_000}, {"rows": 1_000_000}], measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
