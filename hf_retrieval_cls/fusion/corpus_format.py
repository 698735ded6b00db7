"""Defines how a corpus lies on disk: as flat arrays, a manifest, and for a large one a FAISS index."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..storage.manifest import verify_file
from ..support.errors import UsageError
from ..support.formats import JsonObject, check_format

# A corpus has not changed its format since the first.
CORPUS_FORMAT = 1
MANIFEST = "corpus.json"
INDEX = "corpus-index.faiss"
DTYPES = {
    "basis": "<f4",  # [2, width] the mean and spread of each dimension
    "codes": "i1",  # [rows, width]
    "scales": "<f4",  # [rows]
    "signatures": "<i8",  # [rows]
    "text_ends": "<i8",  # [rows] byte offsets into `texts`
    "texts": "u1",
}
TEXT_ARRAYS = ("text_ends", "texts")
Arrays = dict[str, np.ndarray]


def file_name(array: str) -> str:
    return f"corpus-{array}.bin"


def signatures(texts: Sequence[str]) -> np.ndarray:
    """Return the hashes that find a text's own copy.

    They cover only letters and digits, so they survive tokenising and decoding.
    """
    digests = []
    for text in texts:
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text[:4000]).casefold()))
        digests.append(hashlib.blake2b(letters[:200].encode(), digest_size=8).digest())
    return np.frombuffer(b"".join(digests), dtype=DTYPES["signatures"]).copy()


def fit_basis(vectors: np.ndarray) -> np.ndarray:
    """Return [2, width], the mean and the spread of each dimension.

    Encoders have a few huge dimensions, which would use up the range of a byte if left unscaled.
    """
    spread = vectors.std(0)
    least_spread = max(0.1 * float(spread.mean()), 1e-4)
    return np.stack([vectors.mean(0), np.maximum(spread, least_spread)]).astype("<f4")


def encode_rows(texts: Sequence[str], vectors: np.ndarray, basis: np.ndarray, text_offset: int) -> Arrays:
    """Return the arrays for new rows, with a byte for each dimension. Their texts start at byte `text_offset`."""
    mean, spread = basis
    standardized = (vectors - mean) / spread
    scales = np.maximum(np.abs(standardized).max(1), 1e-12) / 127
    encoded = [text.encode() for text in texts]
    return {
        "codes": np.rint(standardized / scales[:, None]).astype(DTYPES["codes"]),
        "scales": scales.astype(DTYPES["scales"]),
        "signatures": signatures(texts),
        "text_ends": (text_offset + np.cumsum([len(text) for text in encoded])).astype(DTYPES["text_ends"]),
        "texts": np.frombuffer(b"".join(encoded), dtype=DTYPES["texts"]).copy(),
    }


def centered_vectors(arrays: Arrays, rows: np.ndarray | slice) -> np.ndarray:
    """Return the stored vectors less their mean. Their distances are the same, and lose less to rounding."""
    vectors = np.asarray(arrays["codes"][rows]).astype(np.float32)
    vectors *= arrays["scales"][rows][..., None]
    vectors *= arrays["basis"][1]
    return vectors


def read_manifest(folder: Path) -> JsonObject:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        version = manifest["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is missing or damaged. Run `retrieval-cls index` to build or finish the corpus."
        ) from error
    check_format(version, f"The corpus {folder}", CORPUS_FORMAT)
    return manifest


def verified_files(manifest: JsonObject, locate: Callable[[str], Path]) -> dict[str, Path]:
    paths = {name: locate(name) for name in manifest["files"]}
    for name, path in paths.items():
        verify_file(path, manifest["files"][name], "Copy it again, or rebuild the corpus with `retrieval-cls index`.")
    return paths


def map_arrays(paths: dict[str, Path], width: int) -> Arrays:
    """Map the arrays' files into memory. A missing or empty file gives an empty array."""
    arrays: Arrays = {}
    for name, dtype in DTYPES.items():
        path = paths.get(file_name(name))
        present = path is not None and path.stat().st_size > 0
        array = np.memmap(str(path), dtype=dtype, mode="r") if present else np.zeros(0, dtype)
        arrays[name] = array.reshape(-1, width) if name in ("basis", "codes") else array
    return arrays
