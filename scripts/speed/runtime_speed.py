"""An exported model's speed beside SetFit's and the torch model's. Needs the `benchmark` extra."""

import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from hf_retrieval_cls import fit, load

from ..harness import SMALL, median_seconds, run_benchmark
from ..records import Record, table
from ..tasks import SEEDS, Rows, load_splits

# On Linux. A child's own `ru_maxrss` would start from this process's.
_COMMAND = """
import sys
from hf_retrieval_cls.cli.main import main
assert main(sys.argv[1:]) == 0
print(open("/proc/self/status").read())
"""


def setfit_predictor(rows: Rows) -> Callable[[list[str]], object]:
    from setfit import SetFitModel

    # Tuning its encoder would not change its speed.
    setfit = SetFitModel.from_pretrained(SMALL)
    setfit.fit([row["text"] for row in rows], [row["label"] for row in rows], num_epochs=1)
    return setfit.predict


def measure(data_dir: Path | None, seed: int) -> Record:
    splits, short = load_splits("banking77", data_dir, 5, seed, test_rows=1000), ["Where is my new card?"]
    model, texts = fit(splits.train, encoder=SMALL, quality="instant"), [row["text"] for row in splits.test]
    contenders = {"SetFit": setfit_predictor(splits.train)}
    with TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in ("torch", "float32", "int8")}
        model.save_pretrained(folders["torch"])
        model.export(folders["float32"])
        model.export(folders["int8"], int8=True)
        contenders |= {name: load(folder).predict for name, folder in folders.items()}
        (data := Path(scratch, "one.txt")).write_text(short[0], encoding="utf-8")
        peaks = {}

        def command(name: str) -> None:
            words = [sys.executable, "-c", _COMMAND, "predict", str(folders[name]), str(data)]
            output = subprocess.run(words, check=True, capture_output=True, text=True).stdout
            peaks[name] = int(re.findall(r"VmHWM:\s*(\d+)", output)[0]) * 1024 / 1e6

        return {
            "single": median_seconds({name: partial(work, short) for name, work in contenders.items()}, 200),
            "batch": median_seconds({name: partial(work, texts) for name, work in contenders.items()}, 3),
            "start": median_seconds({name: partial(command, name) for name in folders}, 3),
            "peak_mb": peaks,
        }


def report(records: list[Record]) -> str:
    single, batch, start, peak = (records[-1][name] for name in ("single", "batch", "start", "peak_mb"))
    rows = [
        [
            name,
            f"{1000 * single[name]:.1f} ({single['SetFit'] / single[name]:.1f})",
            f"{1000 / batch[name]:.0f} ({batch['SetFit'] / batch[name]:.1f})",
            *((f"{start[name]:.2f}", f"{peak[name]:.0f}") if name in start else ("", "")),
        ]
        for name in single
    ]
    return table(["", "One text, ms", "Batches, texts/s", "Start to first answer, s", "Peak, MB"], rows)


if __name__ == "__main__":
    run_benchmark("runtime-speed", __doc__, [{"seed": SEEDS[0]}], measure, report)
