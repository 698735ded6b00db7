"""Results as JSON Lines: one record per finished run."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from filelock import FileLock

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "docs" / "results"
Record = dict[str, Any]


def read_records(path: Path) -> list[Record]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]


def append_record(path: Path, record: Record, commit: str | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    line = json.dumps({**record, "commit": commit or current_commit()}, ensure_ascii=False)
    with FileLock(path.with_suffix(".lock")), path.open("a", encoding="utf-8") as file:
        file.write(line + "\n")


def current_commit() -> str:
    def git(*words: str) -> str:
        return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, text=True, check=False).stdout.strip()

    changed = git("status", "--porcelain", "--", "hf_retrieval_cls", "scripts")
    return (git("rev-parse", "--short", "HEAD") or "unknown") + ("+changes" if changed else "")


def spread(values: Sequence[float], *, signed: bool = False) -> str:
    """Fractions as percent: the mean, and the standard deviation if there are several."""
    if not values:
        return "not run"
    mean = f"{100 * fmean(values):{'+' if signed else ''}.1f}"
    return f"{mean} ± {100 * stdev(values):.1f}" if len(values) > 1 else mean


def table(header: Sequence[Any], rows: Sequence[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def fill_in(page: Path, name: str, content: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- /name -->`."""
    text = page.read_text(encoding="utf-8")
    start = f"<!-- {name} -->"
    end = f"<!-- /{name} -->"
    page.write_text(f"{text[: text.index(start)]}{start}\n{content}\n{text[text.index(end) :]}", encoding="utf-8")
