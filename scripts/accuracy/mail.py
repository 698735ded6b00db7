"""Requests as mail programs and forms wrap them. The wrappings are model-written."""

import html
import random
from pathlib import Path
from statistics import fmean

from hf_retrieval_cls import fit

from ..harness import SMALL, Benchmark, accuracy, column, predicted_labels, run_benchmarks
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, local_rows, sample

# Gmail's line above a quote, in six languages.
OPENINGS = (
    "On Tue, 3 Mar 2026 at 09:14, Care <\ncare@example.com> wrote:",
    "Am Di., 3. März 2026 um 09:14 Uhr schrieb Care <care@example.com>:",
    "Le mar. 3 mars 2026 à 09:14, Care <care@example.com> a\nécrit :",
    "Em ter., 3 de mar. de 2026 às 09:14, Care <care@example.com> escreveu:",
    "вт, 3 марта 2026 в 09:14, Care <care@example.com>:",
    "2026年3月3日(火) 9:14 Care <care@example.com>:",
)
BARE_REPLY = "A reply without quote marks or address"
# `text` is the request, and `earlier` is another one, of any class.
WRAPPINGS = {
    "Plain": ["{text}"],
    "A Gmail reply": [f"{{text}}\n\n{line}\n\n> Hello,\n>\n> About this: {{earlier}}" for line in OPENINGS],
    BARE_REPLY: ["{text}\n\nOn 3 March 2026 at 09:14, Care wrote:\n\nHello,\n\nAbout this: {earlier}"],
    "Signed": [
        "{text}\n\nBest regards,\n{name}\nPayments and Transfers | Example Ltd\n+44 20 7946 0000\n\nThis email is "
        "confidential and intended only for the addressee. If it reached you in error, please delete it.",
        "{text}\n\nMit freundlichen Grüßen\n{name}\nBeispiel GmbH, Hauptstraße 1",
        "{text}\n-- \n{name}\nwww.example.com",
    ],
    "HTML": [
        '<html><head><style>.card {{margin: 0}}</style></head><body><div class="card" style="font-family: Arial">'
        '<table width="100%"><tr><td><p>{escaped}</p></td></tr></table><img src="cid:logo" alt=""></div></body></html>'
    ],
    "A contact form": [
        "Someone has filled in the support form.\n\nFrom: {name} <a@example.com>\nTo: help@example.com\n"
        "Subject: Support\nDate: 3 March 2026 09:14\n\n{text}",
        "New submission\n--------\nFirst name: {name}\nPhone: 555 0100\nComment: {text}\nNewsletter: no",
        "Kontaktformular\n\nName:\n{name}\n\nE-Mail:\na@example.com\n\nNachricht:\n{text}",
    ],
}
NAMES = ("A. Customer", "B. Client", "C. Kunde")
KEYS: KeyCache = {}


def wrapped(rows: Rows, wrapping: str, others: Rows) -> Rows:
    generator = random.Random(0)

    def wrap(text: str) -> str:
        return generator.choice(WRAPPINGS[wrapping]).format(
            text=text, escaped=html.escape(text), earlier=generator.choice(others)["text"], name=generator.choice(NAMES)
        )

    return [row | {"text": wrap(row["text"])} for row in rows]


def measure(data_dir: Path | None, cleans: bool, seed: int) -> Record:
    """Score wrapped requests, and count the out-of-scope texts that get a label above a thread about banking."""
    pool = local_rows(data_dir, "banking77", "train")
    test = random.Random(0).sample(local_rows(data_dir, "banking77", "test"), 500)
    strangers = wrapped(local_rows(data_dir, "clinc150", "test_oos")[:500], BARE_REPLY, pool)
    with reusing_keys(KEYS):
        model = fit(sample(pool, 5, seed), encoder=SMALL, quality="instant", clean_mail=cleans, disable_tqdm=True)
        record = {name: accuracy(predicted_labels(model, wrapped(test, name, pool)), test) for name in WRAPPINGS}
        model.set_threshold(0.5, abstain_unfamiliar=True)
        found = model.predict([row["text"] for row in strangers])
    return record | {"strangers_labelled": fmean(not prediction.abstained for prediction in found)}


def report(records: list[Record]) -> str:
    def cells(name: str) -> list[str]:
        return [spread(column(records, name, cleans=cleans)) for cleans in (True, False)]

    scores = table(["Accuracy", "By default", "`clean_mail=False`"], [[name, *cells(name)] for name in WRAPPINGS])
    cleaned, whole = cells("strangers_labelled")
    return (
        f"{scores}\n\nAbove a thread without quote marks or address, {cleaned} percent of out-of-scope texts get a "
        f"label, and {whole} with `clean_mail=False`."
    )


CASES = [{"cleans": cleans, "seed": seed} for cleans in (True, False) for seed in SEEDS[:3]]
BENCHMARKS = [Benchmark("mail", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
