"""One worker's part in `serve --collect`: it notes what is asked, and hands that to the shared file once a second."""

import asyncio
import random
import threading
from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path

from ..inference.prediction import Prediction
from ..memory.inputs import purge_mark, text_digest
from ..storage.collected import DAYS, MOST_ABSTAINED, SAMPLE_PER_DAY, Collected, Counts, Seen, today
from ..storage.database import DatabaseFault
from ..storage.reader import Source
from ..storage.writer import check_writable_folder
from ..support import UsageError, logger
from .settings import is_unstarted

MOST_CHARACTERS = 20_000
_WRITE_SECONDS = 1.0


def prepare_collecting(model: str) -> None:
    """Make the file before any worker starts, with the purges so far, and say what will be stored."""
    folder = Path(model)
    if not folder.is_dir():
        raise UsageError(f"--collect writes into the model's folder, and {model!r} is on the Hub. Save it to a folder.")
    check_writable_folder(folder)
    collected = Collected(folder)
    try:
        collected.purge(() if is_unstarted(model) else Source(folder).read(verify_encoder=False).memory.purged)
    except DatabaseFault as fault:
        logger.warning("No text is collected until this is mended. %s", fault)
    logger.warning(
        f"Collecting texts in {collected.path}, for {DAYS} days: a random sample of up to {SAMPLE_PER_DAY} a day, the "
        f"latest {MOST_ABSTAINED:,} that get no label, and counts of the labels. Delete that file to be rid of them."
    )


class Collector:
    def __init__(self, folder: Path) -> None:
        self.collected = Collected(folder)
        self._random = random.Random()
        self._lock = threading.Lock()
        self._day = today()
        self._cutoff = 1.0
        self._sample: list[Seen] = []
        self._abstained: deque[Seen] = deque(maxlen=MOST_ABSTAINED)
        self._counts: Counts = Counter()

    def note(self, texts: Sequence[str], pairs: Sequence[str | None], predictions: Sequence[Prediction]) -> None:
        with self._lock:
            for text, pair, found in zip(texts, pairs, predictions, strict=True):
                if found.blank:
                    continue
                self._counts.update([("texts", ""), *(("label", str(label)) for label in found.labels)])
                if (priority := self._random.random()) < self._cutoff:
                    self._sample.append(_seen(priority, text, pair))
                if found.abstained:
                    self._counts["abstained", ""] += 1
                    self._abstained.append(_seen(None, text, pair))

    def write(self) -> None:
        """Hand over what was noted. A failure loses that second's texts, and no prediction."""
        with self._lock:
            day = self._day
            seen = [*self._sample, *self._abstained]
            counts = self._counts
            self._sample = []
            self._abstained.clear()
            self._counts = Counter()
            self._day = today()
            if self._day != day:
                self._cutoff = 1.0
        try:
            cutoff = self.collected.add(seen, counts, day) if counts or self._day != day else self._cutoff
        except DatabaseFault as error:
            logger.warning("The last texts were not collected. %s", error)
            return
        if self._day == day:
            self._cutoff = cutoff

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_WRITE_SECONDS)
            await asyncio.to_thread(self.write)


def _seen(priority: float | None, text: str, pair: str | None) -> Seen:
    cut = (text[:MOST_CHARACTERS], pair and pair[:MOST_CHARACTERS])
    return Seen(priority, purge_mark(text_digest(text, pair)), purge_mark(text_digest(*cut)), *cut)
