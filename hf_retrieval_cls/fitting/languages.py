"""Which languages some texts are in, as far as choosing an encoder needs to know."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

_SAMPLE = 1000
_CHARACTERS = 500
# A few words are often taken for another language, so that must be this many times as likely as English.
_ODDS = 30


@dataclass(frozen=True)
class Languages:
    shares: dict[str, float]  # of the rows that are surely not English, by ISO 639 code, the largest first

    @property
    def foreign_share(self) -> float:
        return sum(self.shares.values())

    def __str__(self) -> str:
        found = ", ".join(f"{code} {share:.0%}" for code, share in list(self.shares.items())[:3] if share >= 0.005)
        if not found:
            return "no language but English was found"
        return f"{self.foreign_share:.0%} of the texts look like another language than English ({found})"


def languages_of(texts: Sequence[str]) -> Languages:
    sample = random.Random(0).sample(texts, min(len(texts), _SAMPLE))
    counts: Counter[str] = Counter()
    for text in sample:
        ranked = _identifier().rank(text[:_CHARACTERS].lower())
        if ranked[0][1] > _ODDS * dict(ranked)["en"] and ranked[0][0] != "zxx":  # the code for no language
            counts[ranked[0][0]] += 1
    return Languages({code: count / len(sample) for code, count in counts.most_common()})


@cache
def _identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # only the choice of an encoder needs it

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
