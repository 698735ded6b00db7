"""Changes that are no edits and give the memory new keys: a corpus, added tokens, or training."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from tokenizers import AddedToken
from transformers import PreTrainedTokenizerBase

from ..encoding.networks import tokenizer_checksum, vocabulary_checksum
from ..inference.readouts import Readout
from ..memory.edits import with_chunk_weights, with_stale_figures
from ..memory.inputs import text_lists
from ..memory.memory import Memory
from ..memory.rows import Encoded, standardised
from ..support import UsageError
from .network import RetrievalPreTrainedModel


def set_corpus(model: RetrievalPreTrainedModel, corpus: str | PathLike[str] | Sequence[str]) -> None:
    if model.config.fusion == "none":
        raise UsageError("A corpus has no use with fusion='none'. Choose a fusion, or leave the corpus out.")
    model._parts.store.memory.without_kinds("unlabelled").required_texts("Changing the corpus")
    with model.corpus.restored_on_error():
        if isinstance(corpus, str | PathLike):
            model.corpus.attach(Path(corpus))
        else:
            texts = list(dict.fromkeys(filter(None, text_lists(corpus, None)[0])))
            if not texts:
                raise UsageError("The corpus has no text. Give at least one that is not blank.")
            model.corpus.fill(texts, model.query_encoder(texts).cpu().numpy())
        _encode_again(model)


def follow_tokenizer(model: RetrievalPreTrainedModel) -> None:
    """Take up the tokens that were added to the model's tokenizer, which may change any key."""
    checksum = tokenizer_checksum(model.tokenizer)
    if checksum == model.config.tokenizer_checksum:
        return
    if "first_emoji" in model.config.special_ids or len(model.tokenizer) > model.config.vocab_size:
        raise UsageError(
            "This model cannot read the tokens that were added. Call resize_token_embeddings(len(tokenizer)). Where "
            "that was done, add them to the encoder, save it, and build the model from that folder."
        )
    known = int(str(model.config.tokenizer_checksum).partition(":")[0])
    added = [token for number, token in model.tokenizer.added_tokens_decoder.items() if number >= known]
    if special := [token for token in added if token.special]:
        raise UsageError(
            f"model.tokenizer reads special tokens as plain text, so {special[0].content!r} would never reach the "
            "encoder. Start again, and add it with `add_tokens`."
        )
    store = model._parts.store
    store.memory.without_kinds("unlabelled").required_texts("Adding tokens")
    model.config.update({"tokenizer_checksum": checksum, "vocabulary_checksum": vocabulary_checksum(model.tokenizer)})
    store.rebuild(lambda memory: replace(memory, key_settings=model.config.key_settings()))
    _encode_again(model)


def adopt_added_tokens(model: RetrievalPreTrainedModel, given: PreTrainedTokenizerBase) -> None:
    """Check that another tokenizer's ids mean what the model's do, and take over the tokens that were added to it."""
    own = model.tokenizer
    known = own.get_vocab()
    differing = sorted((number, token) for token, number in given.get_vocab().items() if known.get(token) != number)
    added = given.added_tokens_decoder
    if any(number != len(own) + place or number not in added for place, (number, _) in enumerate(differing)):
        raise UsageError(
            f"The tokenizer's ids are not the model's, first for {differing[0][1]!r}. Use `model.tokenizer`, and add "
            "any new tokens to that."
        )
    # Never as special tokens, which the model's tokenizer would split.
    own.add_tokens([AddedToken(token, normalized=added[number].normalized) for number, token in differing])
    follow_tokenizer(model)


def _encode_again(model: RetrievalPreTrainedModel) -> None:
    parts = model._parts

    def with_fresh_keys(old: Memory) -> Memory:
        kept = with_stale_figures(old.without_kinds("unlabelled"))
        return with_new_keys(kept, parts.encoder.encode(kept.required_texts("This"), kept.text_pairs), parts.readout)

    parts.store.rebuild(with_fresh_keys)


def with_new_keys(memory: Memory, encoded: Encoded, readout: Readout) -> Memory:
    """Take the keys that a changed encoder gives for the memory's texts."""
    rows = encoded.as_rows(memory.examples)
    memory = readout.prepared(with_chunk_weights(replace(memory, rows=rows)))
    if not (memory.kernel.views.means and len(memory)):
        return memory
    # The views keep their weights. Rows that the encoder has learned would give all weight to its vector.
    is_taught = [example.kind == "example" and example.source != "check" for example in memory.examples]
    keys = memory.rows.keys[is_taught] if any(is_taught) else memory.rows.keys
    return replace(memory, kernel=replace(memory.kernel, views=standardised(memory.kernel.views, keys)))
