"""Builds a corpus from a file of texts, in a stream, so that a build that was cut short can resume."""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from accelerate.utils import gather_object
from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from ..data.sources import DataSource, open_rows
from ..data.table import ReadOptions, read_options
from ..encoding.processes import is_main_process, join_processes, map_across_processes
from ..options import DEFAULT_ENCODER
from ..storage.files import atomic_file
from ..storage.manifest import file_checksum
from ..support import JsonObject, UsageError, check_format, flag, logger, quote_values, require
from .corpus import (
    CORPUS_FORMAT,
    CORPUS_MANIFEST,
    DTYPES,
    INDEX,
    CorpusArrays,
    QueryEncoder,
    centered_vectors,
    encode_rows,
    file_name,
    fit_basis,
    map_arrays,
    read_corpus_manifest,
)

# This many texts are encoded and saved at a time.
_CHUNK = 2048
# A corpus of up to this many rows is searched exactly, and gets no index.
EXACT_ROWS = 50_000
_PROGRESS_FILE = "progress.json"
# Product quantisation learns 256 codes, and needs at least as many vectors.
_MIN_INDEXED_ROWS = 256
# The index stores a vector in at most this many bytes.
_MAX_CODE_BYTES = 96
# A search looks into this many of the index's lists.
_PROBED_LISTS = 32
_BLOCK_ROWS = 16_384


def build_corpus(
    texts: DataSource,
    output_dir: str | PathLike,
    *,
    encoder: str | PathLike = DEFAULT_ENCODER,
    query_layers: int | None = None,
    exact_rows: int = EXACT_ROWS,
    progress: bool = True,
    **reading: object,
) -> JsonObject:
    """Encode unlabelled texts as a corpus for fusion. Run again after a kill, it resumes.

    Args:
        texts: A list of texts, or anything that `read_examples` reads.
        output_dir: The corpus's folder.
        encoder: The frozen encoder's Hub name or folder.
        query_layers: How many of its first layers to use; by default a third.
        exact_rows: A corpus of more rows gets a FAISS index.
        progress: Show a bar.
        **reading: The options of `read_examples`.

    Returns:
        The corpus's manifest.

    Example:
        >>> build_corpus(["Where is my parcel?", "Thanks!"], "corpus", encoder=encoder, progress=False)["rows"]
        2
    """
    if query_layers is not None and query_layers < 1:
        raise UsageError(f"query_layers={query_layers} is not valid. Give at least 1.")
    stream = _stream_texts(texts, read_options(reading))
    processes = join_processes()
    folder = Path(output_dir)
    model = QueryEncoder.from_name(str(encoder), query_layers, {}).to(processes.device)
    config = model.network.config
    identity = {"encoder": str(encoder), "layers": config.num_hidden_layers, "encoder_checksum": model.checksum()}
    writer = CorpusWriter(folder, config.hidden_size, identity, exact_rows) if is_main_process() else None
    # Only the main process writes, so it tells the others how far an earlier run got.
    earlier_run = (writer.rows, writer.state["source_digest"]) if writer else None
    done, expected_digest = gather_object([earlier_run])[0]

    digest = hashlib.sha256()
    for text in islice(stream, done):
        digest.update(text.encode() + b"\0")
    if done and digest.hexdigest() != expected_digest:
        raise UsageError(f"{folder} was started from other texts. Give those, or use an empty {flag('output_dir')}.")
    if done:
        logger.info("%s: resuming after %d texts.", folder, done)

    shows_bar = progress and writer is not None
    with tqdm(desc="Encoding the corpus", unit="text", initial=done, disable=not shows_bar) as bar:
        while chunk := list(islice(stream, _CHUNK)):
            vectors = np.concatenate(map_across_processes(lambda share: model(share).cpu().numpy(), chunk))
            digest.update(b"".join(text.encode() + b"\0" for text in chunk))
            if writer:
                writer.append(chunk, vectors, digest.hexdigest())
            bar.update(len(chunk))
    # The other processes leave now: waiting for a large index would run into their timeout.
    return writer.finish(progress) if writer else {}


def corpus_source(corpus: DataSource, flags: dict[str, Any]) -> Path | list[str]:
    """Return the folder or the texts that `set_corpus` takes.

    A built corpus also says which query encoder to use. That is written into `flags`, unless they name one.
    """
    if flags.get("fusion", "none") == "none":
        raise UsageError(
            f"A corpus has no use with fusion='none'. Choose a {flag('fusion')}, or leave {flag('corpus')} out."
        )
    if isinstance(corpus, str | PathLike) and Path(corpus).is_dir():
        manifest = read_corpus_manifest(Path(corpus))
        flags["query_encoder"] = flags.get("query_encoder") or manifest["encoder"]
        if flags["query_encoder"] == manifest["encoder"]:
            flags["query_layers"] = flags.get("query_layers") or manifest["layers"]
        return Path(corpus)
    texts = list(islice(_stream_texts(corpus, ReadOptions()), EXACT_ROWS + 1))
    if len(texts) > EXACT_ROWS:
        raise UsageError(f"The corpus has over {EXACT_ROWS:,} texts. Run `retrieval-cls index`, and give its folder.")
    return texts


def _stream_texts(source: DataSource, options: ReadOptions) -> Iterator[str]:
    """Open the source at once, and return a stream of its texts. Each text of a pair is a row of its own."""
    table, _, rows = open_rows(source, options, labelled=False, split="train")

    def stream() -> Iterator[str]:
        blank = 0
        for row in rows:
            if row.text:
                yield row.text
            else:
                blank += 1
            if row.text_pair:
                yield row.text_pair
        if blank:
            logger.warning("%s: left out %d blank texts.", table.name, blank)

    return stream()


class CorpusWriter:
    """The one writer of a corpus folder. A kill loses one chunk at most, and the next writer goes on from there."""

    def __init__(self, folder: Path, width: int, identity: JsonObject, exact_rows: int = EXACT_ROWS) -> None:
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Give a folder for the corpus.")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.exact_rows = max(exact_rows, _MIN_INDEXED_ROWS)
        self._lock = FileLock(folder / ".index.lock")
        try:
            self._lock.acquire(timeout=0)
        except Timeout as error:
            raise UsageError(f"Another process is building {folder}. Wait for it, or use another folder.") from error
        self.state: JsonObject = {
            "format_version": CORPUS_FORMAT,
            **identity,
            "width": width,
            "rows": 0,
            "source_digest": None,
            "sizes": dict.fromkeys(DTYPES, 0),
        }
        if (folder / _PROGRESS_FILE).exists():
            self._resume(identity)
            return
        if taken := [name for name in (CORPUS_MANIFEST, INDEX, *map(file_name, DTYPES)) if (folder / name).exists()]:
            raise UsageError(
                f"{folder} holds {quote_values(taken, 3)}, and no corpus to go on with. "
                f"Use an empty {flag('output_dir')}."
            )
        self._write_json(_PROGRESS_FILE, self.state)

    @property
    def rows(self) -> int:
        return int(self.state["rows"])

    def append(self, texts: Sequence[str], vectors: np.ndarray, source_digest: str) -> None:
        if self.rows + len(texts) > self.exact_rows:
            require("faiss", "faiss-cpu", f"A corpus of over {self.exact_rows:,} texts")
        (self.folder / CORPUS_MANIFEST).unlink(missing_ok=True)
        sizes = self.state["sizes"]
        basis = np.fromfile(self._path("basis"), DTYPES["basis"]).reshape(2, -1) if self.rows else fit_basis(vectors)
        arrays = encode_rows(texts, vectors, basis, sizes["texts"])
        if not self.rows:
            arrays["basis"] = basis
        for name, array in arrays.items():
            path = self._path(name)
            # Saved models link to these files, and must not see them grow.
            if path.exists() and path.stat().st_nlink > 1:
                with atomic_file(path) as own, path.open("rb") as shared:
                    shutil.copyfileobj(shared, own)
            with path.open("ab") as file:
                # Whatever lies past the recorded size is from a chunk that was cut short.
                file.truncate(sizes[name])
                file.write(array.tobytes())
                file.flush()
                os.fsync(file.fileno())
            sizes[name] += array.nbytes
        self.state |= {"rows": self.rows + len(texts), "source_digest": source_digest}
        self._write_json(_PROGRESS_FILE, self.state)

    def finish(self, progress: bool) -> JsonObject:
        """Index the corpus if it is large, then write its manifest and return it."""
        if not self.rows:
            raise UsageError("The corpus has no text. Give a file with at least one line that is not blank.")
        paths = {file_name(name): self._path(name) for name in DTYPES}
        for name, size in self.state["sizes"].items():
            if self._path(name).stat().st_size > size:
                os.truncate(self._path(name), size)
        if self.rows > self.exact_rows:
            _build_index(map_arrays(paths, self.state["width"]), self.folder / INDEX, progress)
            paths[INDEX] = self.folder / INDEX
        manifest = {name: value for name, value in self.state.items() if name not in ("sizes", "source_digest")}
        manifest["files"] = {name: file_checksum(path) for name, path in paths.items()}
        self._write_json(CORPUS_MANIFEST, manifest)
        self._lock.release()
        return manifest

    def _resume(self, identity: JsonObject) -> None:
        fix = f"Use an empty {flag('output_dir')}."
        try:
            self.state = json.loads((self.folder / _PROGRESS_FILE).read_text(encoding="utf-8"))
            version = self.state["format_version"]
            checksum = self.state["encoder_checksum"]
            sizes = self.state["sizes"]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{self.folder / _PROGRESS_FILE} is damaged. {fix}") from error
        check_format(version, f"The corpus {self.folder}", CORPUS_FORMAT)
        if checksum != identity["encoder_checksum"]:
            raise UsageError(
                f"{self.folder} was started with another encoder: {self.state['encoder']!r} with "
                f"{self.state['layers']} layers. Give that one. Or: {fix}"
            )
        for name, size in sizes.items():
            if size and (not self._path(name).exists() or self._path(name).stat().st_size < size):
                raise UsageError(f"{self._path(name)} is missing or cut off. {fix}")

    def _path(self, array: str) -> Path:
        return self.folder / file_name(array)

    def _write_json(self, name: str, value: JsonObject) -> None:
        with atomic_file(self.folder / name) as file:
            file.write(json.dumps(value, indent=2).encode())


def _build_index(arrays: CorpusArrays, path: Path, progress: bool) -> None:
    faiss = require("faiss", "faiss-cpu", "An indexed corpus")
    rows, width = arrays["codes"].shape
    lists = max(1, min(int(math.sqrt(rows)), rows // 64))
    code_bytes = max(size for size in range(1, min(_MAX_CODE_BYTES, width // 2) + 1) if width % size == 0)
    index = faiss.index_factory(width, f"IVF{lists},PQ{code_bytes}np")
    index.pq.cp.niter = 10
    index.pq.cp.min_points_per_centroid = 1
    sample_size = min(rows, max(64 * lists, 20_000))
    sample = np.sort(np.random.default_rng(0).choice(rows, sample_size, replace=False))
    index.train(centered_vectors(arrays, sample))
    for start in tqdm(range(0, rows, _BLOCK_ROWS), desc="Indexing the corpus", unit="block", disable=not progress):
        index.add(centered_vectors(arrays, slice(start, start + _BLOCK_ROWS)))
    index.nprobe = min(lists, _PROBED_LISTS)
    with atomic_file(path) as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
