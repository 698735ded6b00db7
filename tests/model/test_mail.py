"""What a model reads of a mail. All the mails are model-written."""

import random
from dataclasses import replace

import numpy as np
import pytest
from transformers import pipeline

from hf_retrieval_cls import discover, load
from hf_retrieval_cls.tokens.mail import new_message
from tests.support import ROOT, instant, run_without_package, scores, toy_rows, write_lines

SAID = "My card is lost.\nWhat now?"
HEADERS = "From: Help <help@example.com>\nSent: Monday, 4 May 2026 08:15\nTo: Me\nSubject: RE: Invoice"
THREAD = "\n\nOn 4 May 2026 at 08:15, Help <help@example.com> wrote:\n> rain snow wind\n> storm sun"
DISCLAIMER = "This e-mail is confidential. If you received it in\nerror, or are not the intended recipient, delete it."
BELOW = [
    THREAD,
    "\nOn Mon, 4 May 2026, Help <\nhelp@example.com> wrote:\n\n> Paid.",
    "\n\n> On 4 May 2026, at 08:15, Help wrote:\n>\n> Paid.",
    "\n\nAm 04.05.2026 um 08:15 schrieb Hilfe:\nBezahlt.",
    "\n\nEl lun, 4 may 2026 a las 8:15, Ayuda <help@example.com>\nescribió:\n\n> Pagado.",
    "\n\n-----Original Message-----\nFrom: Help\n\nPaid.",
    f"\n\n{'_' * 32}\n{HEADERS}\n\nPaid.",
    f"\n\n{HEADERS}\n\nPaid.\n\n---------- Forwarded message ---------\nOlder.",
    "\n\n> Paid.",
    "\n\n---- On Mon, 04 May 2026 08:15:00 Help <help@example.com> wrote ----\n\nPaid.",
    "\n\n##- Please type your reply above this line -##\nPaid.",
    "\n\nThanks and regards,\nSam\n\nSent from my iPhone",
    "\n\nKind regards\nA. Customer\nPayments | Example Ltd\n\nPlease quote our order number on all invoices.",
    "\n\nCheers,\nSam",
    "\n-- \nsam customer\n555 0100",
    f"\n\nSent from my iPhone{THREAD}",
    f"\n\n{DISCLAIMER}",
    "\n\nMit freundlichen Grüßen\nA. Kunde",
]
WHOLE = [
    f"FYI\n\n---------- Forwarded message ---------\n{HEADERS}\n\nCharged twice.\n\nThanks,\nSam",
    f"FYI\n\nBegin forwarded message:\n\n> {HEADERS}\n> Charged twice.",
    f"FW: Invoice\nSee below.\n\n{HEADERS}\n\nCharged twice.",
    f"Invoice\n{HEADERS}\n\nCharged twice.",
    "It fails when a < b and c > d, as in <name>.csv",
    "The <div> is not closed, and <br> does nothing",
    "Broken\n```html\n<p>a<br>b</p>\n```",
    "Wrong sum\n\n>>> 0.1 + 0.2",
    "The app says:\n> Your card was declined",
    "> Did it work?\n\nNo, it did not.",
    "Hello\nThanks, but it still fails",
    "Hello\nThank you,\nthe refund came and now I am locked out",
    "Money is gone\nSent from my savings account yesterday",
    "Help\nOn the form I wrote:\nmy old address",
    "Change my flight\n\nFrom: Oslo\nTo: Rome\nDate: 4 May 2026",
    "It prints\nWarning: the mail server is not running",
    "Steps\n- open it\n-Close it\n/usr/bin/app",
    "Hi\nThis email is about a confidential file that you sent me in error. Please delete my account.",
    "Crash\nOn 2026-01-02 the backup job wrote:\nERROR disk full",
    "Bug\nSteps\n--\nrun it\nit crashes",
    "Late\nBest\nOrder 123 never arrived.",
    "<html>" + "<div>line " * 300 + "</html>",
    f"<div {' '.join(f'a{number}' for number in range(3000))}>x</div>",
    f"[External] [#12] Fwd: Invoice\nFYI\n\n{HEADERS}\n\nCharged twice.",
    f"It bounces\nThese are its headers:\n\n{HEADERS}\n\nCan you fix it?",
    f"Re: Invoice\nHello,{THREAD}",
    "Which plan is for\n> 500 users?",
    "Upgrade\n\n> [!WARNING]\n> It deletes all data",
    THREAD.strip(),
    "<html><body><img src='a.png'></body></html>",
]


@pytest.mark.parametrize("below", BELOW)
def test_what_stands_below_the_new_message_is_not_read(below):
    assert new_message(SAID + below) == SAID


@pytest.mark.parametrize("text", WHOLE, ids=lambda text: text[:30])
def test_a_forward_code_and_what_only_looks_like_mail_stay_whole(text):
    assert new_message(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<html><head><title>T</title><style>p{}</style></head><body><p>Tom&nbsp;&amp; I</p></body></html>", "Tom & I"),
        ("Re: Box\n<div>Late</div><blockquote>Sent<blockquote>Where?</blockquote></blockquote>", "Re: Box\nLate"),
        ("<div>Late</div><hr><div>From: Help<br>Sent: 8:15<br>Subject: Box</div><p>Sent</p>", "Late"),
        ('<table><tr><td style="display: none">Ad</td><td style="margin-left: 9999999em">Hi</td></tr></table>', "Hi"),
        ("One<br />List<String> if a<b and c>d", "One\nList<String> if a<b and c>d"),
        ("<div>Hi<blockquote>old</blockquote>new</div>", "Hi\n\n> old\nnew"),
        (f"Paid\nEnc: invoice.pdf{THREAD}", "Paid\nEnc: invoice.pdf"),
        ("<html><body>One</body></html>\nand two", "One and two"),
        (f"{THREAD.strip()}\nNo.\n> And the fee?\nUnpaid.", "No.\nUnpaid."),
        ("Lost\n\nThanks,\nSam\n\nAlso, I want to cancel.", "Lost\n\nAlso, I want to cancel."),
        ("Lost\n\nBest regards,\nSam\n\nP.S. The PIN too", "Lost\n\nP.S. The PIN too"),
        ("Box\nCAUTION: This email originated from outside. Do not click links.\nIt is late", "Box\nIt is late"),
    ],
)
def test_html_and_what_stands_between_quotes(text, expected):
    assert new_message(text) == expected


def test_cleaning_never_fails_and_never_empties_a_text():
    pieces = [
        *BELOW,
        *(text[:300] for text in WHOLE),
        *"<>\n\n\n\r\0\x0c\u2028-_:&",
        "<html>",
        "</html>",
        "<blockquote>",
        "<br>",
        "<!--",
        "<?xml?>",
    ]
    pieces += [
        "<script>",
        "<pre>",
        "<li>",
        "<frameset>",
        "&#0;",
        "&#xD800;",
        "&#1;",
        "<meta charset=utf-16>",
        "```",
        " ",
    ]
    generator = random.Random(0)
    for _ in range(3000):
        chosen = generator.choices(pieces, k=generator.randint(1, 8))
        text = "".join(piece[: generator.choice([None, None, 20])] for piece in chosen).strip()
        message = new_message(text)
        assert bool(message.strip()) == bool(text), repr(text)
        message.encode()


def replies():
    return [row | {"text": row["text"] + THREAD} for row in toy_rows()]


def test_a_model_reads_the_new_message_and_keeps_the_whole_text(encoder, caplog, tmp_path):
    model = instant(encoder, replies()[:5] + toy_rows()[5:], output_dir=tmp_path / "model")
    assert "5 of 12 rows are read without" in caplog.text and "clean_mail=False" in caplog.text
    for copy in (model, load(tmp_path / "model")):
        np.testing.assert_allclose(scores(copy, [f"soup{THREAD}"]), scores(instant(encoder), ["soup"]), atol=1e-5)
        assert copy.examples()[0]["text"] == replies()[0]["text"]
        found = copy.explain(f"soup{THREAD}", words=True)
        assert (found.read, found.passage, [word for word, _ in found.words]) == ("soup", "soup", ["soup"])
        assert all(one.passage == one.text.removesuffix(THREAD) for one in found.neighbors if one.id < 5)
    assert model.predict("soup")[0].read is None
    model.save_pretrained(tmp_path / "bare", include_texts=False)
    assert toy_rows()[0]["text"] not in (tmp_path / "bare" / "memory_examples.jsonl").read_text()


def test_training_and_chunks_go_by_the_new_message(encoder):
    long = "<div>" + "<p>the soup was good today</p>" * 20 + "<p>my goal team</p></div>"
    model = instant(encoder, [*replies(), {"text": long, "label": "food"}], quality=None, max_steps=2)
    assert model.parts.store.memory.examples[0].read == toy_rows()[0]["text"]
    found = model.explain(long)
    assert found.passage in ("the soup was good today", "my goal team")
    assert not any("<" in one.passage for one in found.neighbors)
    assert discover(model, [row["text"] for row in replies()]) == []


def test_one_option_and_older_models_read_a_mail_whole(encoder):
    models = [instant(encoder, clean_mail=False)]
    saved = (ROOT / "tests" / "fixtures" / "format-2").glob("*/saved_files.json")
    models += [load(path.parent) for path in saved if not (path.parent / "adapter_config.json").exists()]
    assert len(models) > 2
    assert [model.predict(f"soup{THREAD}")[0].read for model in models] == [None] * len(models)


def test_an_export_and_the_commands_read_the_same(exported, command, tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [{"text": f"soup{THREAD}"}, {"text": "<p>soup</p>"}, {"text": "soup"}])
    rows = command("predict", exported, path, "--explain").rows
    assert [row["read"] for row in rows] == ["soup", "soup", None] and len(
        {round(row["score"], 6) for row in rows}
    ) == 1
    requirements = (exported / "requirements.txt").read_text()
    assert all(name in requirements for name in ("inscriptis", "lxml", "mail-parser-reply"))


def test_the_card_s_line_cleans_where_the_pipeline_cannot(encoder, tmp_path):
    model = instant(encoder, replies(), output_dir=tmp_path / "model")
    assert 'classifier.model.predict("Your mail")' in (tmp_path / "model" / "README.md").read_text()
    code = f"""
from transformers import pipeline
sys.modules["mailparser_reply"] = sys.modules["mailparser_reply.parser"] = None
classifier = pipeline("text-classification", model="model", trust_remote_code=True)
whole = classifier({"soup" + THREAD!r})[0]["score"]
del sys.modules["mailparser_reply"], sys.modules["mailparser_reply.parser"]
print(json.dumps([whole, classifier.model.predict({"soup" + THREAD!r})[0].score]))
"""
    whole, cleaned = run_without_package(code, tmp_path)
    assert cleaned == pytest.approx(model.predict("soup")[0].score, abs=1e-5) != whole


def test_the_pipeline_does_not_take_a_mail_s_correction_for_its_bare_message(encoder):
    model = instant(encoder)
    model.add_examples(f"soup{THREAD}", "sport")
    (found,) = pipeline("text-classification", model=model, tokenizer=model.tokenizer)("soup")
    assert found["score"] == pytest.approx(model.predict("soup")[0].score, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"long_texts": "truncate"}])
def test_only_the_start_of_a_long_text_is_tokenized(encoder, options):
    segmenter = instant(encoder, **options).parts.encoder.segmenter
    lengths = []
    watched = replace(segmenter, tokenize=lambda texts: lengths.extend(map(len, texts)) or segmenter.tokenize(texts))
    for piece in ("soup rain ", "weather today.\n\n", "weather "):
        text = (piece * 20_000).strip()
        (ids,) = segmenter.tokenize([text])
        assert watched.read([text], [None]) == [
            segmenter.layout.read(segmenter.layout.wrap(ids.ids, []), segmenter.decode)
        ]
    assert max(lengths) < 20_000
