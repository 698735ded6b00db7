"""What is derived once from a tokenizer, so that a model can work on token ids alone."""

import copy
from collections.abc import Mapping, Sequence

from tokenizers import AddedToken
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from ..memory.labels import Label, class_indices
from ..support import JsonObject, UsageError, quote_values
from .pretrained import HubOptions, offline_if_cached
from .tokens import Piece, parse_template

_PLACEHOLDER = "\ue000"  # from a private use area, so no chat template has it
_LINES = "one\ntwo. \r\n\n Three"
# The Unicode blocks of emoji, each from its first code point to the one after its last.
_EMOJI = ((0x2600, 0x27C0), (0x1F300, 0x1F650), (0x1F680, 0x1F700), (0x1F900, 0x1FA00), (0x1FA70, 0x1FB00))
# Words that open a sentence and are no names, so that they can lose their capital.
_OPENERS = (
    "A An The This That These Those There It He She They We You His Her Their Our My Your Some Many Most Several All "
    "No Nobody Someone Everyone One Two Three Four Five People Men Women Children Kids Man Woman In On At For If When "
    "After As What How Why Who Where Which Is Are Do Does Can"
)


def load_tokenizer(name: str, hub: HubOptions, **options: object) -> PreTrainedTokenizerBase:
    hub = offline_if_cached(name, hub, "tokenizer.json", "tokenizer_config.json")
    # A "<mask>" that a user typed is text. The setting is saved, so it holds for any user of the tokenizer.
    tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True, **hub, **options)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UsageError(f"The tokenizer of {name!r} is not one of the tokenizers library. Use another encoder.")
    return tokenizer


def special_ids(tokenizer: PreTrainedTokenizerBase) -> JsonObject:
    word = plain_ids(tokenizer, "a")
    single = tokenizer("a")["input_ids"]
    pair = tokenizer("a", "a")["input_ids"]
    starts = next((count for count in (0, 1) if single[count : count + len(word)] == word), None)
    if starts is None or not word or (ends := len(single) - starts - len(word)) > 1:
        raise UsageError(
            f"The tokenizer of {tokenizer.name_or_path!r} puts several special tokens before or after a text, or has "
            "no tokens for one. Use another encoder, or this one with its original tokenizer files."
        )
    return {
        "start": single[0] if starts else None,
        "end": single[-1] if ends else None,
        "between": pair[starts + len(word) : len(pair) - ends - len(word)],
        "pad": next(token for token in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if token is not None),
        "mask": tokenizer.mask_token_id,
        "unknown": tokenizer.unk_token_id,
    }


def mark_line_breaks(tokenizer: PreTrainedTokenizerBase) -> int | None:
    """Give a tokenizer that drops line breaks a token for them, so that paragraphs can be found among the tokens.

    The encoder never gets it. Return None where the tokenizer keeps them, or would split the words around them anew.
    """
    before = plain_ids(tokenizer, _LINES)
    if before != plain_ids(tokenizer, " ".join(_LINES.split())):
        return None
    token = AddedToken("\n", normalized=False)
    trial = copy.deepcopy(tokenizer.backend_tokenizer)
    trial.add_tokens([token])
    if [one for one in trial.encode(_LINES, add_special_tokens=False).ids if one != trial.token_to_id("\n")] != before:
        return None
    tokenizer.add_tokens([token])
    return int(tokenizer.convert_tokens_to_ids("\n"))


def mark_emoji(tokenizer: PreTrainedTokenizerBase) -> int | None:
    """Give each emoji that a tokenizer lacks a token, so that the words view tells them apart.

    The encoder never gets them. Return the first one's id, or None where the tokenizer lacks none.
    """
    emoji = [chr(point) for block in _EMOJI for point in range(*block)]
    encodings = tokenizer.backend_tokenizer.encode_batch(emoji, add_special_tokens=False)
    unknown = tokenizer.unk_token_id
    lacking = [one for one, encoding in zip(emoji, encodings, strict=True) if unknown in encoding.ids]
    first = len(tokenizer)
    return first if tokenizer.add_tokens([AddedToken(one, normalized=False) for one in lacking]) else None


def line_break_ids(tokenizer: PreTrainedTokenizerBase, mark: int | None) -> list[list[int]]:
    """List each token of white space, with the number of line breaks in it."""
    if mark is not None:
        return [[mark, 1]]
    backend = tokenizer.backend_tokenizer
    texts = backend.decode_batch([[token] for token in range(backend.get_vocab_size())])
    return [[token, text.count("\n")] for token, text in enumerate(texts) if text.isspace()]


def plain_ids(tokenizer: PreTrainedTokenizerBase, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])


def spaces_a_text(template: str | None) -> bool:
    """Say whether a space precedes a text. Byte-level tokenizers must then join it to the text's first word."""
    parts = parse_template(template) if template else []
    return any(literal.endswith(" ") and name in ("text", "text_pair") for literal, name in parts)


def compile_template(template: str | None, tokenizer: PreTrainedTokenizerBase) -> list[Piece]:
    pieces: list[Piece] = []
    for literal, name in parse_template(template or "{text}"):
        # A space before a field belongs to the token that fills the field.
        literal = literal.rstrip(" ") if name else literal
        if literal:
            pieces.append(_continuation(tokenizer, literal) if pieces else plain_ids(tokenizer, literal))
        if name:
            pieces.append(name)
    return pieces


def compile_question(question: str, tokenizer: PreTrainedTokenizerBase, *, pairs: bool) -> list[Piece]:
    """Put the text before the question, in a chat model's own frame. Only that frame's special tokens are special."""
    before: list[int] = []
    after = plain_ids(tokenizer, "\nAnswer:")
    if tokenizer.chat_template:
        turn = [{"role": "user", "content": _PLACEHOLDER}]
        # A model that is left to think would begin with "<think>", whatever the answer.
        frame = str(
            tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True, enable_thinking=False)
        )
        backend = copy.deepcopy(tokenizer.backend_tokenizer)
        backend.encode_special_tokens = False
        before, after = (backend.encode(part, add_special_tokens=False).ids for part in frame.split(_PLACEHOLDER, 1))
        if before[:1] == [special_ids(tokenizer)["start"]]:  # which the layout adds
            before = before[1:]
    reserved = reserved_ids(tokenizer)
    asking = [token for token in plain_ids(tokenizer, f"\nQuestion: {question}") if token not in reserved] + after
    if not pairs:
        return [before + plain_ids(tokenizer, "Text:\n"), "text", asking]
    second = plain_ids(tokenizer, "\nSecond text:\n")
    return [before + plain_ids(tokenizer, "First text:\n"), "text", second, "text_pair", asking]


def reserved_ids(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """List the tokens that steer a language model, such as the end of a turn. No user's text may hold one."""
    added = {number for number, token in tokenizer.added_tokens_decoder.items() if not token.content.isspace()}
    return sorted((added | set(tokenizer.all_special_ids)) - {tokenizer.unk_token_id})


def compile_label_words(
    labels: Sequence[Label], words: Mapping[str, str] | None, tokenizer: PreTrainedTokenizerBase
) -> list[list[int]]:
    chosen = [str(label).replace("_", " ") for label in labels]
    for index, word in zip(
        class_indices(list(words or {}), labels, "label_words"), (words or {}).values(), strict=True
    ):
        chosen[index] = word
    ids = [_continuation(tokenizer, " " + word.strip()) if word.strip() else [] for word in chosen]
    owners: dict[tuple[int, ...], Label] = {}
    for label, word, tokens in zip(labels, chosen, ids, strict=True):
        if not set(tokens) - {tokenizer.unk_token_id}:
            raise UsageError(
                f"label_words: the encoder has no token for {word!r}, the word of class {label!r}. Give another."
            )
        # The head averages over a word's tokens, so their order cannot tell two words apart.
        other = owners.setdefault(tuple(sorted(tokens)), label)
        if other != label:
            raise UsageError(
                f"label_words: classes {quote_values([other, label])} have the same tokens. Give each its own."
            )
    return ids


def compile_blend(tokenizer: PreTrainedTokenizerBase) -> dict[str, list[int]]:
    """List the tokens that `blend_pairs` drops from the end of a text, and those that it swaps after that."""
    stops = [ids[0] for mark in (".", " .") if len(ids := _continuation(tokenizer, mark)) == 1]
    swaps = [[_continuation(tokenizer, f" {form}") for form in (word, word.lower())] for word in _OPENERS.split()]
    swaps = [[upper, lower] for upper, lower in swaps if len(upper) == len(lower) == 1 and upper != lower]
    return {"stops": stops, "upper": [swap[0][0] for swap in swaps], "lower": [swap[1][0] for swap in swaps]}


def _continuation(tokenizer: PreTrainedTokenizerBase, text: str) -> list[int]:
    """Tokenize `text` as it stands in mid-sentence, where a tokenizer adds no start-of-text space."""
    anchor = plain_ids(tokenizer, "a")
    joined = plain_ids(tokenizer, "a" + text)
    return joined[len(anchor) :] if joined[: len(anchor)] == anchor else plain_ids(tokenizer, text)
