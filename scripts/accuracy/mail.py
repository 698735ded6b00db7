"""Requests as mail programs, forms and chats wrap them, and with references. The wrappings are model-written."""

import html
import random
from functools import partial
from pathlib import Path
from statistics import fmean

from hf_retrieval_cls import EncoderForRetrievalAugmentedClassification, fit

from ..harness import (
    SMALL,
    Benchmark,
    accuracy,
    column,
    median_seconds,
    predicted_labels,
    run_benchmarks,
    select,
    timed,
)
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, local_rows, sample

# For each language: the lines of Gmail and of Apple Mail above a quote, and Outlook's four headers and its date.
OPENINGS = [
    (
        "On Tue, 3 Mar 2026 at 09:14, Care <\ncare@example.com> wrote:",
        "On 3 Mar 2026, at 09:14, Care <care@example.com> wrote:",
        ("From", "Sent", "To", "Subject", "Tuesday, March 3, 2026 9:14 AM"),
    ),
    (
        "Am Di., 3. März 2026 um 09:14 Uhr schrieb Care <care@example.com>:",
        "Am 03.03.2026 um 09:14 schrieb Care <care@example.com>:",
        ("Von", "Gesendet", "An", "Betreff", "Dienstag, 3. März 2026 09:14"),
    ),
    (
        "Le mar. 3 mars 2026 à 09:14, Care <care@example.com> a\nécrit :",
        "Le 3 mars 2026 à 09:14, Care <care@example.com> a écrit :",
        ("De ", "Envoyé ", "À ", "Objet ", "mardi 3 mars 2026 09:14"),
    ),
    (
        "Em ter., 3 de mar. de 2026 às 09:14, Care <care@example.com> escreveu:",
        "Em 3 de mar. de 2026, à(s) 09:14, Care <care@example.com> escreveu:",
        ("De", "Enviada em", "Para", "Assunto", "terça-feira, 3 de março de 2026 09:14"),
    ),
    (
        "вт, 3 марта 2026 в 09:14, Care <care@example.com>:",
        "3 марта 2026, в 09:14, Care <care@example.com> написал:",
        ("От", "Отправлено", "Кому", "Тема", "3 марта 2026 9:14"),
    ),
    (
        "2026年3月3日(火) 9:14 Care <care@example.com>:",
        "2026/03/03 9:14、Care <care@example.com>のメール:",
        ("差出人", "送信日時", "宛先", "件名", "2026年3月3日 9:14"),
    ),
]
# `text` is the request, and `earlier` is another one, of any class.
REPLIES = {
    "Gmail reply": [f"{{text}}\n\n{line}\n\n> Hello,\n>\n> About this: {{earlier}}" for line, _, _ in OPENINGS],
    "Apple Mail reply": [
        f"{{text}}\n\nSent from my iPhone\n\n> {line}\n>\n> About this: {{earlier}}" for _, line, _ in OPENINGS
    ],
    "Outlook reply": [
        f"{{text}}\n\n{rule}{sender}: Care <care@example.com>\n{sent}: {date}\n{to}: {{name}}\n{subject}: Case 41\n\n"
        "Hello,\n\nAbout this: {earlier}"
        for _, _, (sender, sent, to, subject, date) in OPENINGS
        for rule in ("", f"{'_' * 32}\n")
    ],
}
WRAPPINGS = {
    "plain": ["{text}"],
    **REPLIES,
    "reply without quote marks or address": [
        "{text}\n\nOn 3 March 2026 at 09:14, Care wrote:\n\nHello,\n\nAbout this: {earlier}"
    ],
    "reply without quote marks": [
        f"{{text}}\n\n{line}\n\nHello,\n\nAbout this: {{earlier}}" for line, _, _ in OPENINGS
    ],
    "signed": [
        "{text}\n\nBest regards,\n{name}\nPayments and Transfers | Example Ltd\n+44 20 7946 0000\n\nThis email is "
        "confidential and intended only for the addressee. If it reached you in error, please delete it.",
        "{text}\n\nMit freundlichen Grüßen\n{name}\nBeispiel GmbH, Hauptstraße 1",
        "{text}\n-- \n{name}\nwww.example.com",
    ],
    "HTML": [
        '<html><head><style>.card {{margin: 0}}</style></head><body><div class="card" style="font-family: Arial">'
        '<table width="100%"><tr><td><p>{escaped}</p></td></tr></table><img src="cid:logo" alt=""></div></body></html>'
    ],
    "contact form": [
        "Someone has filled in the support form.\n\nFrom: {name} <a@example.com>\nTo: help@example.com\n"
        "Subject: Support\nDate: 3 March 2026 09:14\n\n{text}",
        "New submission\n--------\nFirst name: {name}\nPhone: 555 0100\nComment: {text}\nNewsletter: no",
        "Kontaktformular\n\nName:\n{name}\n\nE-Mail:\na@example.com\n\nNachricht:\n{text}",
    ],
    "chat": [
        "Bot: Hi there! I am the virtual assistant. What brings you here?\nUser: {text}\nBot: Connecting you now.",
        "(09:14:02) {name}: hello\n(09:14:10) Sam: Good afternoon, you are talking to Sam.\n(09:14:40) {name}: {text}",
        "Chat started\nAgent joined\nThanks\nGuest 7\n{text}",
    ],
    "below a sign-off": [
        "Dear support\nMany thanks\n{name}\n\n{text}",
        "Good morning,\nsorry to bother you again.\n\nKind regards,\n{name}\n\nPS {text}",
    ],
}
ABOVE_THREADS = ("plain", *REPLIES, "reply without quote marks", "reply without quote marks or address")
REFERENCES = ["{text} (#{number})", "{text} Order number {number}", "Ref AB-{number}: {text}", "{text} {link}"]
NAMES = ("A. Customer", "B. Client", "C. Kunde")
REAL = ("cfpb", "imdb", "nlbse24")
# With few classes, a reference on one class's examples is on a large share of all examples.
REFERENCED = {"banking77": 5, "ag_news": 16, "cr": 16}
HOSTILE = {
    "a quoted thread": "Hi\n> On 3 May 2026, we\n",
    "HTML": "<div><p>a <b>word</b></p><blockquote>b</blockquote></div>",
    "references": "Order 123456. ",
}
KEYS: KeyCache = {}


def wrapped(rows: Rows, templates: list[str], others: Rows, seed: int) -> Rows:
    generator = random.Random(seed)

    def wrap(text: str) -> str:
        number = generator.randrange(100_000, 1_000_000)
        return generator.choice(templates).format(
            text=text,
            escaped=html.escape(text),
            earlier=generator.choice(others)["text"],
            name=generator.choice(NAMES),
            number=number,
            link=f"https://shop.example.com/orders/{number}",
        )

    return [row | {"text": wrap(row["text"])} for row in rows]


def pool_and_test(data_dir: Path | None, task: str) -> tuple[Rows, Rows]:
    test = local_rows(data_dir, task, "test")
    return local_rows(data_dir, task, "train"), random.Random(0).sample(test, min(500, len(test)))


def small_model(train: Rows, cleans: bool) -> EncoderForRetrievalAugmentedClassification:
    return fit(train, encoder=SMALL, quality="instant", clean_mail=cleans, disable_tqdm=True)


def wrapped_scores(data_dir: Path | None, examples: str, cleans: bool, seed: int) -> Record:
    pool, test = pool_and_test(data_dir, "banking77")
    templates = [template for own in WRAPPINGS.values() for template in own[:3]]
    model = small_model(
        wrapped(sample(pool, 5, seed), ["{text}"] if examples == "plain" else templates, pool, seed), cleans
    )
    return {
        name: accuracy(predicted_labels(model, wrapped(test, own, pool, 0)), test) for name, own in WRAPPINGS.items()
    }


def routed_out_of_scope(data_dir: Path | None, cleans: bool, seed: int) -> Record:
    """Give the share of CLINC150's out-of-scope texts that get a label, alone and above a thread about banking."""
    pool = local_rows(data_dir, "banking77", "train")
    others = local_rows(data_dir, "clinc150", "test_oos")[:500]
    model = small_model(sample(pool, 5, seed), cleans)
    model.set_threshold(0.5, abstain_unfamiliar=True)
    styles = {name: WRAPPINGS[name] for name in ABOVE_THREADS}
    found = {
        name: model.predict([row["text"] for row in wrapped(others, own, pool, 0)]) for name, own in styles.items()
    }
    return {name: fmean(not prediction.abstained for prediction in own) for name, own in found.items()}


def referenced_scores(data_dir: Path | None, cleans: bool, seed: int) -> Record:
    record = {}
    for task, shots in REFERENCED.items():
        pool, test = pool_and_test(data_dir, task)
        train = sample(pool, shots, seed)
        marked = [row for row in train if row["label"] == train[0]["label"]]
        others = [row for row in train if row not in marked]
        record[f"{task} plain"] = accuracy(predicted_labels(small_model(train, cleans), test), test)
        for number, template in enumerate(REFERENCES):
            model = small_model(others + wrapped(marked, [template], pool, seed), cleans)
            record[f"{task} {number}"] = accuracy(predicted_labels(model, wrapped(test, [template], pool, 0)), test)
    return record


def real_scores(data_dir: Path | None, task: str, cleans: bool, seed: int) -> Record:
    pool, test = pool_and_test(data_dir, task)
    found = small_model(sample(pool, 16, seed), cleans).predict([row["text"] for row in test])
    changed = fmean(prediction.read is not None for prediction in found)
    return {"accuracy": accuracy([prediction.best_label for prediction in found], test), "changed": changed}


def costs(data_dir: Path | None) -> Record:
    pool, test = pool_and_test(data_dir, "banking77")
    models = {own: small_model(sample(pool, 5, SEEDS[0]), own) for own in (True, False)}
    record: Record = {}
    for name in ("plain", "signed", "contact form"):
        texts = [row["text"] for row in wrapped(test[:300], WRAPPINGS[name], pool, 0)]
        seconds = median_seconds({str(own): partial(model.predict, texts) for own, model in models.items()}, 9)
        record[name] = seconds["True"] / seconds["False"]
    for name, piece in HOSTILE.items():
        texts = [piece * (size // len(piece)) for size in (100_000, 1_000_000)]
        record[name] = [round(timed(partial(models[True].predict, text))[1], 2) for text in texts]
    return record


def measure(data_dir: Path | None, check: str, cleans: bool, seed: int) -> Record:
    if check == "cost":
        return costs(data_dir)
    with reusing_keys(KEYS):
        if check in REAL:
            return real_scores(data_dir, check, cleans, seed)
        if check in ("plain", "wrapped"):
            return wrapped_scores(data_dir, check, cleans, seed)
        return (referenced_scores if check == "references" else routed_out_of_scope)(data_dir, cleans, seed)


def report(records: list[Record]) -> str:
    def cells(name: str, *checks: str) -> list[str]:
        return [spread(column(records, name, check=own, cleans=cleans)) for cleans in (True, False) for own in checks]

    whole = "`clean_mail=False`"
    shown = [template.format(text="…", number=123456, link="https://…") for template in REFERENCES]
    tables = [
        table(
            ["Accuracy", "Plain examples", "Wrapped examples", f"Plain, {whole}", f"Wrapped, {whole}"],
            [[name, *cells(name, "plain", "wrapped")] for name in WRAPPINGS],
        ),
        table(
            ["Out-of-scope texts that get a label", "By default", whole],
            [[name, *cells(name, "out of scope")] for name in ABOVE_THREADS],
        ),
        table(
            [f"Accuracy (with {whole})", *REFERENCED],
            [
                [title, *("{} ({})".format(*cells(f"{task} {key}", "references")) for task in REFERENCED)]
                for key, title in [("plain", "plain"), *enumerate(shown)]
            ],
        ),
        table(
            ["Accuracy", "By default", whole, "Percent of the texts of which something is not read"],
            [[task, *cells("accuracy", task), spread(column(records, "changed", check=task)[:1])] for task in REAL],
        ),
    ]
    (cost,) = select(records, check="cost")
    sizes = ", ".join(f"{cost[name][0]} and {cost[name][1]} s for {name}" for name in HOSTILE)
    return "\n\n".join(tables) + (
        f"\n\nBeside {whole}, plain short texts take {cost['plain']:.2f} times as long, signed ones "
        f"{cost['signed']:.2f} and forms {cost['contact form']:.2f}. A text of 100,000 and one of 1,000,000 characters "
        f"take {sizes}."
    )


CASES = [
    {"check": check, "cleans": cleans, "seed": seed}
    for check in ("plain", "wrapped", "out of scope", "references", *REAL)
    for cleans in (True, False)
    for seed in SEEDS[:3]
]
CASES.append({"check": "cost", "cleans": True, "seed": SEEDS[0]})
BENCHMARKS = [Benchmark("mail", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
