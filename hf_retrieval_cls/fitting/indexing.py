"""Builds a corpus from a file of texts, in a stream, so that a build that was cut short can resume."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from accelerate.utils import gather_object
from tqdm.auto import tqdm

from ..data.sources import DataSource, open_rows
from ..data.table import ReadOptions, read_options
from ..fusion.corpus import read_corpus_manifest
from ..fusion.corpus_writer import EXACT_ROWS, CorpusWriter
from ..fusion.retrieval import QueryEncoder
from ..inference.options import DEFAULT_ENCODER
from ..preparation.processes import is_main_process, join_processes, map_across_processes
from ..support.errors import UsageError, flag
from ..support.formats import JsonObject
from ..support.log import logger

# This many texts are encoded and saved at a time.
_CHUNK = 2048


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
    earlier_run = (writer.rows, writer.source_digest) if writer else None
    done, expected_digest = gather_object([earlier_run])[0]

    digest = hashlib.sha256()
    for text in islice(stream, done):
        digest.update(text.encode() + b"\0")
    if done and digest.hexdigest() != expected_digest:
        raise UsageError(f"{folder} was started from other texts. Give those, or use an empty {flag('output_dir')}.")
    if done:
        logger.info("%s: resuming after %d texts.", folder, done)

    def encode(share: Sequence[str]) -> np.ndarray:
        return model(share).cpu().numpy()

    shows_bar = progress and writer is not None
    with tqdm(desc="Encoding the corpus", unit="text", initial=done, disable=not shows_bar) as bar:
        while chunk := list(islice(stream, _CHUNK)):
            vectors = np.concatenate(map_across_processes(encode, chunk))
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
