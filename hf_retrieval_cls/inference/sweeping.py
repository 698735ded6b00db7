"""Erasing texts from what a model's folder holds beside the model: the inbox, the traffic, and other models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.sources import STORED_SUFFIX, Row, open_rows
from ..data.table import read_options
from ..data.uploads import added_columns, cell_marks, drop_orphans, store_without, uploaded_inbox, without_positions
from ..memory.erasing import Doomed, without_examples
from ..memory.history import removed_examples
from ..storage.atomic import folder_lock
from ..storage.collected import Collected
from ..storage.database import DatabaseFault
from ..storage.desk import Desk
from ..storage.manifest import COLLECTED, CONFIG, DESK, EARLIER_ENCODERS, TRAINING_KEYS, UPLOADS, Provenance
from ..storage.reader import Source, file_names, folder_manifest
from ..storage.writer import work_folder
from ..support import JsonObject, UsageError, json_text, muted, quote_values
from .erasing import Findings, Found, search_model

if TYPE_CHECKING:
    from .editable import Editable

OpenModel = Callable[[Path], "Editable"]

# These are searched, or deleted by the save, or hold no text.
_OURS = {UPLOADS, EARLIER_ENCODERS, DESK, COLLECTED, f"{DESK}-journal", f"{COLLECTED}-journal"}
_OURS |= {".save-staging", ".save.lock", ".job.lock", ".index.lock", "review_skips.txt"}


def search_folders(provenance: Provenance, open_model: OpenModel, doomed: Doomed, dry_run: bool) -> Findings:
    """Search each folder that a model has been in. Unless it is a dry run, its next save there erases what is found."""
    findings = Findings()
    for folder in provenance.folders():
        _Sweep(folder, doomed, open_model, findings, erases=False).run()
        if not dry_run:
            provenance.before_save.add(folder, partial(_erase_in, folder, doomed, open_model, findings))
    return findings


def _erase_in(folder: Path, doomed: Doomed, open_model: OpenModel, searched: Findings) -> None:
    # After a kill before the save, the texts may be gone and their marks unsaved. The next erasure finds them here.
    if searched.marks:
        with _passing_over_damage():
            Desk(folder).set_fact("erased", {"marks": sorted(searched.marks)})
    _Sweep(folder, doomed, open_model, Findings(marks=set(searched.marks)), erases=True).run()


@dataclass
class _Sweep:
    """One pass over a folder. A pass that `erases` runs under the folder's lock, and can be repeated after a kill."""

    folder: Path
    doomed: Doomed
    open_model: OpenModel
    findings: Findings
    erases: bool

    def run(self) -> None:
        configs = [*self.folder.glob(f"[!.]*/{CONFIG}"), *self.folder.glob(f"{EARLIER_ENCODERS}/[!.]*/{CONFIG}")]
        models = sorted(path.parent for path in configs if not path.parent.is_symlink())
        steps: dict[str, Callable[[], None]] = {
            "The uploaded inbox": self._upload,
            "The server's inbox": self._inbox_file,
            "The collected traffic": self._collected,
            **{f"The model in {path}": partial(self._inner_folder, path) for path in models},
        }
        for name, step in steps.items():
            try:
                step()
            except UsageError as error:
                if isinstance(error, DatabaseFault) and error.may_pass:
                    raise
                self.findings.notes.append(f"{name} could not be searched. {error}")
        self._leftovers()

        # Name what someone else has put into the folder. The Trainer's files in a checkpoint hold no text.
        manifest = folder_manifest(self.folder)
        if manifest is None or (self.folder / "optimizer.pt").exists():
            return
        if others := sorted(file_names(self.folder) - {*_OURS, *manifest.files, *(path.name for path in models)}):
            self.findings.notes.append(f"{self.folder} also holds {quote_values(others)}, which was not searched.")

    def _upload(self) -> None:
        if self.erases:
            drop_orphans(self.folder)
        upload = uploaded_inbox(Desk(self.folder))
        if upload is None or not (self.folder / upload["file"]).is_file():
            return
        columns, rows = _read_inbox(self.folder, self.folder / upload["file"], upload["reading"])
        erased = self._find_rows(columns, rows)
        if self.doomed.is_in(json_text([upload["name"], columns])):
            self.findings.notes.append("The phrase is in the uploaded inbox's name or header. Delete that upload.")
        is_as_uploaded = not upload["file"].endswith(STORED_SUFFIX)
        if is_as_uploaded:
            note = "Only the uploaded inbox's rows can be searched, so erasing drops its other sheets and title lines."
            self.findings.notes.append(note)
        if self.erases and (erased or is_as_uploaded):
            store_without(self.folder, upload, columns, rows, erased)

    def _inbox_file(self) -> None:
        """Search the file that a server was started with. It is the user's, so only the marks keep its texts out."""
        served = Desk(self.folder).fact("inbox_file")
        if served is None or self.erases or not Path(served["path"]).exists():
            return
        columns, rows = _read_inbox(self.folder, Path(served["path"]), served["reading"])
        cells = (cell for row in rows for cell in row.cells) if added_columns(columns) else ()
        is_quoted = any(self.doomed.is_in(str(cell)) for cell in cells)
        if self._find_rows(columns, rows) or is_quoted:
            note = f"{served['path']} is your own file, so it keeps the text. The page leaves it out."
            self.findings.notes.append(note)

    def _find_rows(self, columns: list[str], rows: list[Row]) -> set[int]:
        """Note the doomed rows, and return their places. Columns that we have added quote others, and doom none."""
        added = added_columns(columns)
        places = set()
        for place, row in enumerate(rows):
            found = Found(place="inbox", id=row.id, text=row.text, text_pair=row.text_pair)
            own_cells = without_positions(row.cells, added)
            if self.doomed.matches(row.text, row.text_pair):
                self.findings.add(found)
            elif cells := [cell for cell in own_cells if cell is not None and self.doomed.is_in(str(cell))]:
                self.findings.add(found, cell_marks(row.digest, cells))  # another sender may have written the same
            else:
                continue
            places.add(place)
        return places

    def _collected(self) -> None:
        if not (self.folder / COLLECTED).exists():
            return
        collected = Collected(self.folder)
        kept = [one for one in collected.texts() if self.doomed.matches(one.text, one.text_pair)]
        for text, pair in dict.fromkeys((one.text, one.text_pair) for one in kept):
            self.findings.add(Found(place="collected", id=None, text=text, text_pair=pair))
        if self.erases:
            collected.purge(self.findings.marks.union(self.doomed.marks), [one.id for one in kept])

    def _inner_folder(self, path: Path) -> None:
        """Sweep a checkpoint, a backup or an earlier encoder, with whatever its own folder holds."""
        inner = _Sweep(path, self.doomed, self.open_model, Findings(), erases=self.erases)
        try:
            inner.model()
        finally:
            inner.run()
            self.findings.marks |= inner.findings.marks
            self.findings.notes += inner.findings.notes
            name = path.relative_to(self.folder).as_posix()
            self.findings.found += [found | {"place": name} for found in inner.findings.found]

    def model(self) -> None:
        """Sweep the folder's own model. It is opened only if it may have such a text."""
        source = Source(self.folder)
        saved = source.read(verify_encoder=False)
        if "training" in saved.memory.used:
            self.findings.notes.append(
                "Checkpoints, backups and earlier encoders keep what their weights have learned."
            )
        examples = [*saved.memory.examples, *removed_examples(saved.history)]
        has_corpus = source.config().get("fusion", "none") != "none"
        if not (has_corpus or any(one.kind == "unlabelled" or self.doomed.matches_example(one) for one in examples)):
            return

        with folder_lock(self.folder):
            model = self.open_model(self.folder)
            parts = model._parts
            is_doomed = search_model(parts, self.doomed, self.doomed.matches_example, self.findings)
            if not (self.erases and self.findings.found):
                return
            # It gets no entry, since an earlier encoder's last one says from when it is.
            memory, history = without_examples(*parts.store.snapshot(), is_doomed)
            parts.store.restore(replace(memory, purged=memory.purged | self.findings.marks), history)
            if parts.corpus:
                parts.corpus.erase(self.doomed.matches)
            model.save_pretrained(self.folder)
            (self.folder / TRAINING_KEYS).unlink(missing_ok=True)

    def _leftovers(self) -> None:
        """Deal with what killed runs have left, and with the desk, which has hashes and no ticket's text."""
        desk = Desk(self.folder)
        with _passing_over_damage():
            self.findings.marks.update((desk.fact("erased") or {}).get("marks", ()))
            if self.erases and (self.folder / DESK).exists():
                desk.forget(self.findings.marks.union(self.doomed.marks), self.doomed.is_in)
        if self.erases and (self.folder / EARLIER_ENCODERS).is_dir():
            with suppress(UsageError), work_folder(self.folder):  # a retraining that still runs empties it itself
                pass


@contextmanager
def _passing_over_damage() -> Iterator[None]:
    try:
        yield
    except DatabaseFault as fault:
        if fault.may_pass:
            raise


def _read_inbox(folder: Path, path: Path, reading: JsonObject) -> tuple[list[str], list[Row]]:
    with muted():  # whoever gave the table has seen the notes on it
        table, _, rows = open_rows(path, read_options(reading, Source(folder).fields()), labelled=False, split="test")
        return table.columns, list(rows)
