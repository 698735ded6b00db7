import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from hf_retrieval_cls import UsageError
from hf_retrieval_cls.encoding.hashing import fingerprints
from tests.support import FAMILIES, LABELS, new_model, scores, trained


def encoder_input(model, text, pair=None):
    layout = model.config.layout
    return layout.assemble(
        layout.read(model.tokenizer(text, pair)["input_ids"], model._parts.encoder.segmenter.decode).whole
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_eq5_step_zero_is_the_masked_language_model(encoders, family):
    model = new_model(
        encoders(family), head="prompt", template="{text} it was{mask} today", label_words={"food": "soup rice"}
    )
    tokenizer = AutoTokenizer.from_pretrained(encoders(family))
    ids = tokenizer("good rain it was")["input_ids"]
    ids[-1:-1] = [tokenizer.mask_token_id, *tokenizer(" today", add_special_tokens=False)["input_ids"]]
    logits = AutoModelForMaskedLM.from_pretrained(encoders(family))(torch.tensor([ids])).logits[0, -3]
    words = [tokenizer(word, add_special_tokens=False)["input_ids"] for word in (" soup rice", " sport", " weather")]
    assert len(words[0]) == 2
    expected = torch.stack([logits[word].mean() for word in words]).softmax(0)
    torch.testing.assert_close(scores(model, ["good rain"])[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("template", "pair", "expected"),
    [
        ("{mask}: {text}", None, "<s><mask>: good soup</s>"),
        ("{text} was{mask}.", None, "<s>good soup was<mask>.</s>"),
        ("{text}?{mask}, {text_pair}", "no tea", "<s> good soup?<mask>, no tea</s>"),
        ("{text}, the {aspect} was {mask}.", "tea", "<s> good soup, the tea was<mask>.</s>"),
        ("{text_pair}{mask}{text}", "tea", "<s>tea<mask>good soup</s>"),
        ("{text} was{mask}.", "tea", "<s>good soup</s></s>tea was<mask>.</s>"),
    ],
)
def test_the_mask_goes_before_between_or_after(encoder, tmp_path, template, pair, expected):
    model = new_model(encoder, head="prompt", template=template)
    model.save_pretrained(tmp_path)
    model = type(model).from_pretrained(tmp_path)
    assert model.tokenizer.decode(encoder_input(model, "good soup", pair).ids) == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_without_a_template_the_encoder_gets_the_tokenizers_own_layout(encoders, family):
    model = new_model(encoders(family))
    for texts in (["good soup"], ["good soup", "no rain today"]):
        ours, stock = encoder_input(model, *texts), model.tokenizer(*texts)
        assert ours.ids == stock["input_ids"]
        if family == "bert":
            assert ours.types == stock["token_type_ids"]


def test_truncation_cuts_the_longer_text_and_never_the_template(encoders):
    model = new_model(
        encoders("bert"),
        head="prompt",
        template="{text}?{mask}, {text_pair} today",
        max_length=12,
        long_texts="truncate",
    )

    def tokens(text, pair):
        return " ".join(model.tokenizer.convert_ids_to_tokens(encoder_input(model, text, pair).ids))

    assert tokens("tea " * 99, "sun") == "[CLS] tea tea tea tea tea ? [MASK] , sun today [SEP]"
    assert tokens("tea", "sun " * 99) == "[CLS] tea ? [MASK] , sun sun sun sun sun today [SEP]"
    assert tokens("tea " * 99, "sun " * 50) == "[CLS] tea tea tea ? [MASK] , sun sun sun today [SEP]"
    assert [p.truncated for p in model.predict(["tea " * 6, "tea " * 7])] == [False, True]


@pytest.mark.parametrize("family", FAMILIES)
def test_special_tokens_in_a_text_stay_text(encoders, family):
    model = new_model(encoders(family), head="prompt")
    tokenizer = model.tokenizer
    inputs = encoder_input(model, f"a {tokenizer.mask_token} b {tokenizer.sep_token} c {tokenizer.pad_token}")
    ids = inputs.ids
    assert [
        ids.count(token) for token in (tokenizer.mask_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id)
    ] == [1, 1, 0]
    assert inputs.pooled.index(1) == ids.index(tokenizer.mask_token_id) == len(ids) - 3


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("side", ["left", "right"])
def test_forward_on_tokenizer_output_matches_predict(encoders, tmp_path, family, side):
    model = trained(encoders(family), tmp_path, head="prompt", pairs=True)
    texts, pairs = ["soup", "", "rain " * 300, "a goal"], ["no tea today", "tea", "sun " * 200, ""]
    inputs = model.tokenizer(texts, pairs, padding=True, padding_side=side, return_tensors="pt")
    torch.testing.assert_close(model(**inputs).logits.exp(), scores(model, texts, pairs), atol=1e-5, rtol=0)


def test_fingerprints_tell_order_and_boundary_apart():
    first, second = [[5, 6], [6, 5], [5], [5, 6], [5, 6, 0]], [[], [], [6], [], []]
    values = fingerprints(list(zip(first, second, strict=True))).tolist()
    assert values[0] == values[3]
    assert len(set(values)) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"template": "{text} was"}, "no {mask}"),
        ({"template": "{mask}"}, "needs {text} once"),
        ({"template": "{text} {label}{mask}"}, "unknown field {label}"),
        ({"template": "{text {mask}"}, "unmatched brace"),
        ({"template": "{text}" + " tea" * 70 + "{mask}"}, "no room for text"),
        ({"label_words": {"fod": "soup"}}, "Did you mean 'food'"),
        ({"label_words": {"food": "sport"}}, "same tokens"),
        ({"label_words": {"food": " "}}, "no token"),
        ({"objective": "rl"}, "objective='rl' is not valid. Use one of: 'none'"),
        ({"num_neighbors": 0}, "at least 1"),
        ({"num_neighbours": 3}, "Did you mean 'num_neighbors'"),
        ({"fusion": "reranker", "fusion_layers": [2]}, "Use 0 to 1"),
    ],
)
def test_bad_flags(encoder, flags, message):
    with pytest.raises(UsageError, match=message):
        new_model(encoder, LABELS, head="prompt", **flags)


def test_the_head_follows_the_encoder(encoder, tmp_path):
    assert new_model(encoder, head=None).config.head == "prompt"
    AutoModelForMaskedLM.from_pretrained(encoder).base_model.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(encoder).save_pretrained(tmp_path)
    assert new_model(tmp_path, head=None).config.head == "prototype"
    with pytest.raises(UsageError, match="needs a masked-word head"):
        new_model(tmp_path, head="prompt")
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')
    assert new_model(tmp_path, head=None).config.pooling == "first"
