"""Requests as mail programs wrap them, read with and without `clean_mail`. The wrappings are model-written."""

import html
import random
from functools import partial
from pathlib import Path

from hf_retrieval_cls import fit
from hf_retrieval_cls.tokens.mail import new_message

from .harness import SMALL, accuracy, column, median_seconds, predicted_labels, run_benchmark, select, timed
from .key_cache import KeyCache, reusing_keys
from .records import Record, spread, table
from .tasks import SEEDS, Rows, local_rows, sample

# `text` is the request, and `earlier` is another one, of any class.
WRAPPINGS = {
    "plain": "{text}",
    "Gmail reply": (
        "{text}\n\nOn Tue, 3 Mar 2026 at 09:14, Customer Care <\ncare@example.com> wrote:\n\n> Hello,\n>\n"
        "> We have looked into this: {earlier}\n>\n> Customer Care"
    ),
    "Outlook reply": (
        "{text}\n\n________________________________\nFrom: Customer Care <care@example.com>\n"
        "Sent: Tuesday, March 3, 2026 9:14 AM\nTo: A Customer\nSubject: RE: Your question\n\n"
        "Hello,\n\nWe have looked into this: {earlier}"
    ),
    "Apple Mail reply": (
        "{text}\n\nSent from my iPhone\n\n> On 3 Mar 2026, at 09:14, Customer Care <care@example.com> wrote:\n>\n"
        "> We have looked into this: {earlier}"
    ),
    "signed": (
        "{text}\n\nBest regards,\nA. Customer\nPayments and Transfers | Example Ltd\n+44 20 7946 0000\n\n"
        "This email is confidential and intended only for the addressee. If it reached you in error, please delete it."
    ),
    "HTML": (
        '<html><head><style>.card {{margin: 0}}</style></head><body><div class="card" style="font-family: Arial">'
        '<table width="100%"><tr><td><p>{escaped}</p></td></tr></table><img src="cid:logo" alt=""></div></body></html>'
    ),
}
REAL = ("cfpb", "imdb", "nlbse24")
HOSTILE = {
    "a quoted thread": "Hi\n> On 3 May 2026, we\n",
    "HTML": "<div><p>a <b>word</b></p><blockquote>b</blockquote></div>",
}
KEYS: KeyCache = {}


def wrapped(rows: Rows, styles: list[str], others: Rows, seed: int) -> Rows:
    generator = random.Random(seed)

    def wrap(text: str) -> str:
        earlier = generator.choice(others)["text"]
        return WRAPPINGS[generator.choice(styles)].format(text=text, escaped=html.escape(text), earlier=earlier)

    return [row | {"text": wrap(row["text"])} for row in rows]


def wrapped_scores(data_dir: Path | None, examples: str, cleans: bool, seed: int) -> Record:
    pool = local_rows(data_dir, "banking77", "train")
    test = random.Random(0).sample(local_rows(data_dir, "banking77", "test"), 500)
    train = wrapped(sample(pool, 5, seed), list(WRAPPINGS)[1:] if examples == "wrapped" else ["plain"], pool, seed)
    model = fit(train, encoder=SMALL, quality="instant", clean_mail=cleans, disable_tqdm=True)
    return {style: accuracy(predicted_labels(model, wrapped(test, [style], pool, 0)), test) for style in WRAPPINGS}


def real_scores(data_dir: Path | None, task: str, seed: int) -> Record:
    train = sample(local_rows(data_dir, task, "train"), 16, seed)
    test = random.Random(0).sample(local_rows(data_dir, task, "test"), 500)
    record: Record = {"changed": sum(new_message(row["text"]) != row["text"] for row in test) / len(test)}
    for name, cleans in (("cleaned", True), ("whole", False)):
        model = fit(train, encoder=SMALL, quality="instant", clean_mail=cleans, disable_tqdm=True)
        record[name] = accuracy(predicted_labels(model, test), test)
    return record


def costs(data_dir: Path | None) -> Record:
    train = sample(local_rows(data_dir, "banking77", "train"), 5, SEEDS[0])
    texts = [row["text"] for row in local_rows(data_dir, "banking77", "test")[::10]]
    models = {str(own): fit(train, encoder=SMALL, quality="instant", clean_mail=own) for own in (True, False)}
    seconds = median_seconds({name: partial(model.predict, texts) for name, model in models.items()}, 15)
    record: Record = {"short texts": seconds["True"] / seconds["False"]}
    for name, piece in HOSTILE.items():
        sizes = (100_000, 1_000_000)
        record[name] = [round(timed(partial(new_message, piece * (size // len(piece))))[1], 3) for size in sizes]
    return record


def measure(data_dir: Path | None, check: str, cleans: bool, seed: int) -> Record:
    if check == "cost":
        return costs(data_dir)
    with reusing_keys(KEYS):
        return real_scores(data_dir, check, seed) if check in REAL else wrapped_scores(data_dir, check, cleans, seed)


def report(records: list[Record]) -> str:
    settings = [(examples, cleans) for cleans in (True, False) for examples in ("plain", "wrapped")]
    first = table(
        [
            "Accuracy",
            *(f"{own.capitalize()} examples{'' if cleans else ', `clean_mail=False`'}" for own, cleans in settings),
        ],
        [
            [style, *(spread(column(records, style, check=own, cleans=cleans)) for own, cleans in settings)]
            for style in WRAPPINGS
        ],
    )
    second = table(
        ["Accuracy", "Cleaned", "`clean_mail=False`", "Percent of the texts that are changed"],
        [
            [task, *(spread(column(records, name, check=task)) for name in ("cleaned", "whole")), spread(changed[:1])]
            for task in REAL
            if (changed := column(records, "changed", check=task))
        ],
    )
    lines = [
        f"Plain short texts take {cost['short texts']:.2f} times as long. "
        "Cleaning 100,000 and 1,000,000 characters takes "
        + " and ".join(f"{cost[name][0]} and {cost[name][1]} s for {name}" for name in HOSTILE)
        + "."
        for cost in select(records, check="cost")
    ]
    return "\n\n".join([first, second, *lines])


if __name__ == "__main__":
    cases = [
        {"check": check, "cleans": True, "seed": seed} for check in ("plain", "wrapped", *REAL) for seed in SEEDS[:3]
    ]
    cases += [{"check": check, "cleans": False, "seed": SEEDS[0]} for check in ("plain", "wrapped")]
    run_benchmark("mail", __doc__, [*cases, {"check": "cost", "cleans": True, "seed": SEEDS[0]}], measure, report)
