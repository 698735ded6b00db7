"""Class names whose meaning is known, and the words and phrases that stand for it. All are model-written."""

import re
from statistics import median

from ..core.labels import Label

_AGREEING = "(entail|duplic|equiv|paraphr|simil|match|relat|relev|same|support).*"
_ANSWERS = {
    "No": rf"no|false|(contradict|differ|refut).*|(not?|non|un|ir|dis)[\W_]?{_AGREEING}",
    "Maybe": r"neutral|maybe|unknown|unclear|not[\W_]enough.*",
    "Yes": rf"yes|true|{_AGREEING}",
}
_MOODS = {"negative": "neg(ative)?|bad", "neutral": "neutral|mixed", "positive": "pos(itive)?|good"}

_MOST_ASPECT_WORDS = 4
# Several words each, since any one of them also leans towards some topics.
MOOD_WORDS = {
    "negative": "terrible bad awful horrible disappointing boring poor worse",
    "neutral": "okay fine average ordinary mixed normal",
    "positive": "great good excellent wonderful amazing fantastic perfect beautiful",
}
# A sentence encoder sorts by topic. Each line keeps one topic and varies the mood, so that only the mood explains it.
_CONTRASTS = (
    ("I hate it", "I have seen it", "I love it"),
    ("this is terrible", "this is okay", "this is wonderful"),
    ("a waste of money", "it costs the usual amount", "worth every penny"),
    ("I would not recommend it to anyone", "someone mentioned it to me", "I would recommend it to everyone"),
    ("it does not work at all", "it comes with a manual", "it works perfectly"),
    ("very disappointing", "about what I expected", "better than I had hoped"),
    ("the quality is poor", "the quality is average", "the quality is excellent"),
    ("dull, slow and far too long", "it lasts about two hours", "gripping from start to finish"),
    ("the staff were rude and unhelpful", "the staff wear uniforms", "the staff were friendly and helpful"),
    ("confusing and hard to use", "it has a menu and some buttons", "clear and easy to use"),
    ("the worst I have ever had", "neither good nor bad", "the best I have ever had"),
    ("I regret choosing it", "I chose it last week", "I am so glad that I chose it"),
    ("it broke after a few days", "I have had it for a few days", "still going strong after years"),
    ("ugly and badly made", "it comes in two colours", "beautiful and well made"),
    ("it left me angry and frustrated", "I have no strong feelings about it", "it left me happy and satisfied"),
    ("a complete failure", "the results are mixed", "a great success"),
    ("bland, stale and tasteless", "it is served with bread", "fresh, rich and delicious"),
    ("nothing but problems", "some things work and some do not", "no problems at all"),
    ("a clumsy, lifeless mess", "an ordinary piece of work", "a clever, lively delight"),
    ("never again", "maybe another time", "I can't wait to come back"),
    ("it is painfully slow", "it runs at the normal speed", "it is impressively fast"),
    ("not good", "so-so", "not bad at all"),
    ("it lacks everything that matters", "it has the standard features", "it has everything you could want"),
    ("the writing is shallow and silly", "it is based on a book", "the writing is smart and moving"),
    ("noisy, dirty and uncomfortable", "it is on the second floor", "quiet, clean and comfortable"),
    ("they should be ashamed", "they made a statement", "they should be proud"),
    ("annoying and pointless", "it is much like the others", "enjoyable and rewarding"),
    ("I wish it were better, but it falls flat", "it has its ups and downs", "it has small flaws, but it shines"),
    ("things keep getting worse", "things are the same as before", "things keep getting better"),
    ("unreliable and overpriced", "it is sold online and in shops", "reliable and good value"),
    ("a weak, forgettable effort", "it came out last year", "a powerful, memorable achievement"),
    ("avoid it", "take it or leave it", "don't miss it"),
)
MOOD_PHRASES = dict(zip(_MOODS, zip(*_CONTRASTS, strict=True), strict=True))


def moods_of(classes: list[Label]) -> list[str]:
    """Each class's mood, or nothing unless every name means a different one."""
    return _meanings(classes, _MOODS)


def mood_template(text_pairs: list[str | None]) -> str:
    """The quotes keep the mask from continuing the text. A short second text names what the mood is about."""
    lengths = [len(text.split()) for text in text_pairs if text]
    if not lengths:
        return '"{text}" In short: it is{mask}.'
    if median(lengths) <= _MOST_ASPECT_WORDS:
        return '"{text}" In short: the {text_pair} is{mask}.'
    return '"{text} {text_pair}" In short: it is{mask}.'


def answers_of(classes: list[Label]) -> list[str]:
    """Likewise Yes, No or Maybe, as the answer to whether one text follows from another."""
    return _meanings(classes, _ANSWERS)


def _meanings(classes: list[Label], patterns: dict[str, str]) -> list[str]:
    found = [
        next((meaning for meaning, names in patterns.items() if re.fullmatch(names, str(label), re.I)), "")
        for label in classes
    ]
    return found if len(set(found) - {""}) == len(classes) else []
