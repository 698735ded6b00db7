"""What a model reads of a mail. All the mails are model-written."""

import html
import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from transformers import pipeline

from hf_retrieval_cls import discover, evaluate_model, load, retrain
from hf_retrieval_cls.encoding.mail import message_of, read_mail
from tests.support import ROOT, instant, new_trainer, scores, toy_rows, write_lines

SAID = "My card is lost.\nWhat now?"
HEADERS = "From: Help <help@example.com>\nSent: Monday, 4 May 2026 08:15\nTo: Me\nSubject: RE: Invoice"
THREAD = "\n\nOn 4 May 2026 at 08:15, Help <help@example.com> wrote:\n> rain snow wind\n> storm sun"
DISCLAIMER = "This e-mail is confidential. If you received it in\nerror, or are not the intended recipient, delete it."
QUOTE = "\n> Paid."
THREADS = [
    THREAD,
    "\n\n---- On Mon, 04 May 2026 08:15:00 Help <help@example.com> wrote ----\n\nPaid.",
    f"\nOn Mon, 4 May 2026, Help <\nhelp@example.com> wrote:\n{QUOTE}",
    f"\n\n> On 4 May 2026, at 08:15, Help wrote:\n>{QUOTE}",
    f"\n\nOn 4 May 2026, Help wrote:{QUOTE}",
    f"\n\nEl lun, 4 may 2026 a las 8:15, Ayuda <help@example.com>\nescribió:\n{QUOTE}",
    f"\n\nDen 04.05.2026 kl. 08.15 skrev Hjælp:{QUOTE}",
    f"\n\nпн, 4 мая 2026 в 08:15, Помощь <help@example.com>:{QUOTE}",
    f"\n\n\u202bבתאריך 4 במאי 2026 ב-8:15 מאת עזרה <\u202ahelp@example.com\u202c\u200f>:\u202c{QUOTE}",
    f"\n\n帮助 <help@example.com> 于2026年5月4日周一 08:15写道：{QUOTE}",
    f"\n\n-----Original Message-----\n{HEADERS.replace(' <help@example.com>', '')}\n\nPaid.",
    f"\n\n{'_' * 32}\n{HEADERS}\n\nPaid.",
    f"\n\n{HEADERS.replace('Sent', 'Date')}\n\nPaid.",
    f"\n\n{HEADERS}\n\nPaid.\n\n---------- Forwarded message ---------\nOlder.",
    "\n\nDe\xa0: Aide <help@example.com>\nEnvoyé\xa0: lundi 4 mai 2026 08:15\nÀ\xa0: Moi\nObjet\xa0: Cas\n\nPayé.",
    "\n\n发件人：帮助 <help@example.com>\n发送时间：2026年5月4日 8:15\n收件人：我\n抄送：他\n主题：发票\n\n已付。",
]
DOUBTFUL = [
    "\n\nAm 04.05.2026 um 08:15 schrieb Hilfe:\nBezahlt.",
    "\n\n> Paid.",
    "\n\n##- Please type your reply above this line -##\nPaid.",
    "\n\nThanks and regards,\nSam\n\nSent from my iPhone",
    "\n\nKind regards\nA. Customer\nPayments | Example Ltd\n\nPlease quote our order number on all invoices.",
    "\n\nCheers,\nSam",
    "\n-- \nsam customer, who is in charge of nothing\n555 0100",
    "\n\nEnvoyé de mon iPhone",
    f"\n\n{DISCLAIMER}",
    "\n\nMit freundlichen Grüßen\nA. Kunde",
    "\n\nС уважением,\nИван Петров",
]
# Each has a place for a request.
AROUND = [
    "Web enquiry\nSomeone has used the form.\n\nFrom: Sam <sam@example.com>\nDate: 4 May 2026 08:15\nSubject: Hi\n\n{}",
    "Here is a new enquiry.\n\nFrom: Sam <sam@example.com>\nDate: 4 May 2026 08:15\nTo: Us\nSubject: Hi\n\n{}",
    "Here is a new enquiry.\n-----\nName: Sam\nSubmitted: 4 May 2026 08:15\nPhone: 555\nMessage: {}",
    "There is a new enquiry.\nMessage from sam@example.com on 4 May 2026 at 08:15:\n\n{}",
    "New form submission\n\nName: Sam <sam@example.com>\nSubmitted: 2026-05-04 08:15\nPhone: 555\nTopic: Other\n\n{}",
    "New entry\n\nName: Sam\nCity: Oslo\nHow can we help?: {}\nI agree to the terms: Yes\n\nSent with our form",
    "From: Sam\nSubject: Hi\n\nMessage Body:\n{}\n\n--\nThis e-mail was sent from a contact form on our site",
    "You don't often get email from sam@example.com. Learn why this is important\n\n{}\n\nSam",
    "Web enquiry\nName: Sam\nEmail: sam@example.com\n--\nMessage\n{}",
    "Bot: Hello, what is it about?\nBest wishes\nThe Team\nGuest: {}",
    "[08:15] Sam: {}\n[08:16] Help: One moment, I will have a look.",
    "Hi all\nMany thanks!\nQuestion:\n{}",
    "Hi,\nit came.\n\nRegards\nSam\n\n{}",
    "It stops when I save.\n\n> {}",
    f"FYI\n\n{HEADERS}\n\n{{}}",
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
    f"RE: FW: Invoice\nCan you take this one?\n\n{HEADERS}\n\nCharged twice.",
    f"转发：Invoice\nCan you take this one?\n\n{HEADERS}\n\nCharged twice.",
    "I need help.\n\nHere is what I sent on 2 May 2026 at 10:14:\n> Please cancel",
    "Which plan is for\n> 500 users?",
    "Upgrade\n\n> [!WARNING]\n> It deletes all data",
    THREAD.strip(),
    "<html><body><img src='a.png'></body></html>",
]


def read(text):
    return read_mail(text, skips_references=False).text


def parts_of(text):
    reading = read_mail(text, skips_references=True)
    return [reading.text[start:end] for start, end, _ in reading.parts]


@pytest.mark.parametrize("below", THREADS)
def test_a_thread_is_known_by_its_form_and_not_read(below):
    assert read_mail(SAID + below, skips_references=True) == (SAID, ())


@pytest.mark.parametrize("below", [below for below in DOUBTFUL if "invoices" not in below])
def test_what_is_doubtful_stays_as_a_part_beside_the_message(below):
    assert (read(SAID + below), message_of(SAID + below)) == (SAID + below, SAID)


@pytest.mark.parametrize("around", AROUND)
def test_a_request_in_a_form_a_chat_or_below_a_sign_off_is_kept(around):
    text = around.format("The parcel has not come yet.")
    assert read(text) == text
    assert any("The parcel has not come yet." in part for part in parts_of(text) or [text])


@pytest.mark.parametrize("text", WHOLE, ids=lambda text: text[:30])
def test_a_forward_code_and_what_only_looks_like_mail_stay_whole(text):
    assert read(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "Charged twice\nRefund please",
        "Late\nHello,\n\nthe box has not come.\n\nIt was due last week, and nobody\nanswers",
        "It has gone on for weeks, and nobody answers.\n\nCancel it",
        "Note: it fails\nwhen I press the button twice.",
        "Crash\n### Version\n1.2.20260504\nOS: Linux\nGPU: none\n\nThanks\nSam",
    ],
)
def test_prose_and_a_report_in_markdown_are_read_as_one(text):
    assert read_mail(text, skips_references=True) == (text, ())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is late. (#240891)", "It is late."),
        ("Where is my order AB-2026-0412 gone?", "Where is my order gone?"),
        ("My booking X7K9PQ is not in the app", "My booking is not in the app"),
        ("Please call me on +44 20 7946 0000 about it", "Please call me on about it"),
        ("It is not at https://example.com/a?b=1, so where is it?", "It is not at, so where is it?"),
        ("请看https://example.com/a我要退款", "请看我要退款"),
        ("See https://example.com/a,cancel refund-123456", "See,cancel refund-"),
        ("订单123456还没到", "订单还没到"),
        *(
            (text, text)
            for text in (
                "I get E-4012",
                "It took 1,250.00 on 4 May 2026",
                "MP3 and B2B",
                "Pay $15000 or 12345.67",
                "123456",
            )
        ),
    ],
)
def test_long_numbers_references_and_links_are_not_read(text, expected):
    assert read_mail(text, skips_references=True).text == expected


def test_the_words_that_introduce_a_reference_are_a_part_and_not_the_message():
    for text in ("My card is lost. Order number 123456.", "Order number 123456. My card is lost."):
        assert sorted(parts_of(text)) == ["My card is lost.", "Order number."]
        reading = read_mail(text, skips_references=True)
        assert [reading.text[start:end] for start, end, prior in reading.parts if prior > 0] == ["My card is lost."]
    assert parts_of("Ref AB-123456: my card is lost") == ["Ref:", "my card is lost"]
    assert parts_of("Hello, cancel order 123456") == parts_of("I have waited long. Where is order 123456?") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<html><head><title>T</title><style>p{}</style></head><body><p>Tom&nbsp;&amp; I</p></body></html>", "Tom & I"),
        ("Box\n<div>Late</div><p>On 4 May 2026, Help wrote:</p><blockquote>Sent</blockquote>", "Box\nLate"),
        (
            f"<div>It is late</div><hr><div>{html.escape(HEADERS)}</div><div>Sent</div>".replace("\n", "<br>"),
            "It is late",
        ),
        ('<table><tr><td style="display: none">Ad</td><td style="margin-left: 9999999em">Hi</td></tr></table>', "Hi"),
        ("One<br />List<String> if a<b and c>d", "One\nList<String> if a<b and c>d"),
        ("<div>Hi<blockquote>old</blockquote>new</div>", "Hi\n\n> old\nnew"),
        (f"Paid\nEnc: invoice.pdf{THREAD}", "Paid\nEnc: invoice.pdf"),
        ("<html><body>One</body></html>\nand two", "One and two"),
        (f"{THREAD.strip()}\nNo.\n> And the fee?\nUnpaid.", "No.\nUnpaid."),
    ],
)
def test_html_and_what_stands_between_quotes(text, expected):
    assert read(text) == expected


def test_cleaning_never_fails_and_never_empties_a_text():
    pieces = [
        *THREADS,
        *DOUBTFUL,
        *AROUND,
        "Order 123456.",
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
        message, parts = read_mail(text, skips_references=True)
        assert bool(message.strip()) == bool(text), repr(text)
        message.encode()
        edges = [edge for start, end, _ in parts for edge in (start, end)]
        assert edges == sorted(edges) and all(0 <= edge <= len(message) for edge in edges), repr(text)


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
    assert model._parts.store.memory.examples[0].read == toy_rows()[0]["text"]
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


@pytest.mark.parametrize("family", ["roberta", "bert", "xlm-roberta"])
@pytest.mark.parametrize("long_texts", ["chunk", "truncate"])
def test_a_part_has_the_key_of_its_own_words(encoders, family, long_texts):
    model = instant(encoders(family), long_texts=long_texts)
    (chunks,) = model._parts.encoder.encode(["the soup was good\n\nteam\ncoach"], [None]).chunks
    assert chunks.spans == ((0, 17), (19, 29))
    np.testing.assert_allclose(
        chunks.keys[0], model._parts.encoder.encode(["the soup was good"], [None]).keys[0], atol=1e-5
    )


def forms(rows):
    return [row | {"text": f"piano song drum band\nName: Sam\nText: {row['text']}"} for row in rows]


def test_wording_that_all_forms_share_has_no_say_and_parts_outlast_a_save(encoders, tmp_path):
    model = instant(encoders("bert"), forms(toy_rows()), output_dir=tmp_path / "model")
    model.export(tmp_path / "export")
    (new,) = forms([{"text": "no rain today"}])
    for copy in (model, load(tmp_path / "model"), load(tmp_path / "export")):
        found = copy.explain(new["text"])
        assert (found.read, found.passage) == (None, "no rain today")
        assert all(one.passage == one.text.partition("Text: ")[2] for one in found.neighbors if one.kind == "example")
        assert copy._parts.store.memory.rows.chunks[0].priors == (0, 0, 0)
        np.testing.assert_allclose(scores(copy, [new["text"]]), scores(model, [new["text"]]), atol=1e-4)


def test_a_reference_changes_no_score_unless_texts_are_read_whole(encoder):
    rows = [row | {"text": f"{row['text']} (#48291{number})"} for number, row in enumerate(toy_rows()[:4])]
    rows += toy_rows()[4:]
    texts = ["no rain (#771203)", "no rain https://example.com/771203", "no rain"]
    np.testing.assert_allclose(
        scores(instant(encoder, rows), texts), scores(instant(encoder), texts[2:] * 3), atol=1e-5
    )
    assert instant(encoder, rows, clean_mail=False).predict(texts[0])[0].read is None


def test_the_words_view_has_no_signature_and_no_clause_of_a_reference(encoders):
    texts = ["the soup was good today", "the soup was good today\n\nteam\ncoach", "the soup was good today Ref 123456"]
    words = instant(encoders("bert"))._parts.encoder.encode(texts, [None] * 3).arrays["words"]
    assert (words == words[0]).all()


def test_a_model_of_format_3_keeps_what_it_stored_and_reads_new_mail_the_new_way(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "format-3" / "mail", tmp_path / "mail")
    stored = [json.loads(line) for line in (folder / "memory_examples.jsonl").read_text().splitlines()]
    model = load(folder)
    assert model._parts.store.memory.examples[0].read == stored[0]["read"] == stored[0]["text"].partition("\n")[0]
    assert [one.read for one in model.predict([stored[0]["text"], f"soup{THREAD}", "soup 123456"])] == [
        None,
        "soup",
        None,
    ]
    assert evaluate_model(model, model.examples())["seen_rows"] == 12
    model.export(tmp_path / "export")
    copy = shutil.copytree(folder, tmp_path / "copy")
    shutil.copytree(ROOT / "tests/fixtures/format-3/encoder", tmp_path / "encoder")
    monkeypatch.chdir(tmp_path)
    assert retrain(copy)["outcome"] != "unchanged"
    new_trainer(model, tmp_path / "run", model.examples()).train()
    model.save_pretrained(folder)
    assert load(folder).examples() == model.examples()


def test_an_export_and_the_commands_read_the_same(exported, command, tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [{"text": f"soup{THREAD}"}, {"text": "<p>soup</p>"}, {"text": "soup"}])
    rows = command("predict", exported, path).rows
    assert [row["read"] for row in rows] == ["soup", "soup", None] and len(
        {round(row["score"], 6) for row in rows}
    ) == 1
    requirements = (exported / "requirements.txt").read_text()
    assert all(name in requirements for name in ("inscriptis", "lxml"))


def test_the_pipeline_does_not_take_a_mail_s_correction_for_its_bare_message(encoder):
    model = instant(encoder)
    model.add_examples(f"soup{THREAD}", "sport")
    (found,) = pipeline("text-classification", model=model, tokenizer=model.tokenizer)("soup")
    assert found["score"] == pytest.approx(model.predict("soup")[0].score, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"long_texts": "truncate"}])
def test_only_the_start_of_a_long_text_is_tokenized(encoder, options):
    segmenter = instant(encoder, **options)._parts.encoder.segmenter
    lengths = []
    watched = replace(segmenter, tokenize=lambda texts: lengths.extend(map(len, texts)) or segmenter.tokenize(texts))
    for piece in ("soup rain ", "weather today.\n\n", "weather "):
        text = (piece * 20_000).strip()
        (ids,) = segmenter.tokenize([text])
        assert watched.read([text], [None]) == [
            segmenter.layout.read(segmenter.layout.wrap(ids.ids, []), segmenter.decode)
        ]
    assert max(lengths) < 20_000
