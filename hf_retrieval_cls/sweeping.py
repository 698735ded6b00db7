"""Erasing texts from what a model's folder holds beside the model: the inbox, the traffic, and other models."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .data.readers.stored import STORED_SUFFIX
from .data.sources import Row, open_rows
from .data.table import read_options
from .data.uploads import drop_orphans, store_without, uploaded_inbox
from .inference.classifier import Classifier
from .inference.erasing import Erasure, Found, found_in_model, with_unlabelled
from .memory.erasing import Doomed, without_examples
from .memory.history import History, removed_examples
from .memory.inputs import purge_mark, text_digest
from .memory.memory import Memory
from .storage.atomic import folder_lock
from .storage.collected import Collected
from .storage.database import DatabaseFault
from .storage.desk import Desk
from .storage.manifest import COLLECTED, CONFIG, DESK, EARLIER_ENCODERS, UPLOADS, Provenance
from .storage.reader import Source, file_names, folder_manifest
from .support.errors import UsageError, quote_values
from .support.formats import JsonObject
from .support.log import muted

# Opens a saved model, which can save itself again.
OpenModel = Callable[[Path], Classifier]


def search_folders(provenance: Provenance, open_model: OpenModel, doomed: Doomed, dry_run: bool) -> Erasure:
    """Search each folder that a model has been in. Unless it is a dry run, its next save there erases what is found."""
    erasure = Erasure(found=[], notes=[])
    for folder in provenance.folders():
        found = _Sweep(folder, doomed, open_model, erases=False).run()
        erasure["found"] += found["found"]
        erasure["notes"] += found["notes"]
        if not dry_run:
            provenance.before_save.add(folder, _Sweep(folder, doomed, open_model, erases=True).run)
    return erasure


@dataclass(frozen=True)
class _Sweep:
    """One pass over a folder. A pass that `erases` runs under the folder's lock, and can be repeated after a kill."""

    folder: Path
    doomed: Doomed
    open_model: OpenModel
    erases: bool

    def run(self) -> Erasure:
        erasure = Erasure(found=[], notes=[])
        models = _models_inside(self.folder)
        steps: dict[str, Callable[[list[str]], list[Found]]] = {
            "The uploaded inbox": self._upload,
            "The server's inbox": self._inbox_file,
            "The collected traffic": self._collected,
            **{f"The model in {path}": partial(self._model, path) for path in models},
        }
        for name, step in steps.items():
            try:
                erasure["found"] += step(erasure["notes"])
            except UsageError as error:
                if isinstance(error, DatabaseFault) and error.may_pass:
                    raise
                erasure["notes"].append(f"{name} could not be searched. {error}")
        if self.erases:
            self._desk(erasure["found"])
        if others := _other_files(self.folder, models):
            erasure["notes"].append(f"{self.folder} also holds {quote_values(others)}, which was not searched.")
        return erasure

    def _upload(self, _: list[str]) -> list[Found]:
        if self.erases:
            drop_orphans(self.folder)
        upload = uploaded_inbox(Desk(self.folder))
        if upload is None or not (self.folder / upload["file"]).is_file():
            return []
        columns, rows = _read_inbox(self.folder, self.folder / upload["file"], upload["reading"])
        erased = {place: row for place, row in enumerate(rows) if self._matches(row)}
        # The file as it was uploaded may have the text where no row does, as on another sheet.
        if self.erases and (erased or not upload["file"].endswith(STORED_SUFFIX)):
            store_without(self.folder, upload, columns, rows, erased)
        return list(map(_in_inbox, erased.values()))

    def _inbox_file(self, notes: list[str]) -> list[Found]:
        """Search the file that a server was started with. It is the user's, so only the marks keep its texts out."""
        served = Desk(self.folder).fact("inbox_file")
        if served is None or self.erases or not Path(served["path"]).exists():
            return []
        rows = list(filter(self._matches, _read_inbox(self.folder, Path(served["path"]), served["reading"])[1]))
        if rows:
            notes.append(f"{served['path']} is your own file, so it keeps its rows. The page leaves them out.")
        return list(map(_in_inbox, rows))

    def _collected(self, _: list[str]) -> list[Found]:
        if not (self.folder / COLLECTED).exists():
            return []
        collected = Collected(self.folder)
        kept = [one for one in collected.texts() if self.doomed.matches(one.text, one.text_pair)]
        if self.erases:
            collected.purge(self.doomed.marks, [one.id for one in kept])
        texts = dict.fromkeys((one.text, one.text_pair) for one in kept)
        return [Found(place="collected", id=None, text=text, text_pair=pair) for text, pair in texts]

    def _model(self, path: Path, _: list[str]) -> list[Found]:
        """Search a checkpoint, a backup or an earlier encoder. It is opened only if it may have such a text."""
        source = Source(path)
        saved = source.read(verify_encoder=False)
        examples = [*saved.memory.examples, *removed_examples(saved.history)]
        has_corpus = source.config().get("fusion", "none") != "none"
        if not (has_corpus or any(one.kind == "unlabelled" or self.doomed.matches_example(one) for one in examples)):
            return []

        def step(memory: Memory, history: History) -> tuple[Memory, History]:
            memory, history = without_examples(memory, history, is_doomed)
            return replace(memory, purged=memory.purged | _marks_of(found)), history

        with folder_lock(path):
            model = self.open_model(path)
            parts = model.parts
            is_doomed = with_unlabelled(parts, self.doomed, self.doomed.matches_example)
            found = found_in_model(parts, self.doomed, is_doomed)
            if self.erases and found:
                with muted():  # the user has not asked about this model's figures
                    parts.store.advance(step)
                if parts.corpus:
                    parts.corpus.erase(self.doomed.matches)
                model.save_pretrained(path)  # type: ignore[attr-defined]
        return [one | {"place": path.relative_to(self.folder).as_posix()} for one in found]

    def _desk(self, found: list[Found]) -> None:
        if (self.folder / DESK).exists():
            with suppress(DatabaseFault):  # it has hashes, and no ticket's text
                Desk(self.folder).forget(_marks_of(found).union(self.doomed.marks), self.doomed.is_in)

    def _matches(self, row: Row) -> bool:
        return self.doomed.matches(row.text, row.text_pair, *row.cells)


def _read_inbox(folder: Path, path: Path, reading: JsonObject) -> tuple[list[str], list[Row]]:
    with muted():  # whoever gave the table has seen the notes on it
        table, _, rows = open_rows(path, read_options(reading, Source(folder).fields()), labelled=False, split="test")
        return table.columns, list(rows)


def _in_inbox(row: Row) -> Found:
    return Found(place="inbox", id=row.id, text=row.text, text_pair=row.text_pair)


def _marks_of(found: list[Found]) -> frozenset[str]:
    return frozenset(purge_mark(text_digest(one["text"], one["text_pair"])) for one in found if one["text"])


def _models_inside(folder: Path) -> list[Path]:
    configs = [*folder.glob(f"[!.]*/{CONFIG}"), *folder.glob(f"{EARLIER_ENCODERS}/[!.]*/{CONFIG}")]
    return sorted(path.parent for path in configs if not path.parent.is_symlink())


def _other_files(folder: Path, models: list[Path]) -> list[str]:
    """List what someone else has put into the folder."""
    manifest = folder_manifest(folder)
    ours = {*(manifest.files if manifest else ()), *(path.name for path in models), UPLOADS, EARLIER_ENCODERS}
    return sorted(name for name in file_names(folder) - ours if not name.startswith((".", DESK, COLLECTED)))
