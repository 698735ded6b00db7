"""Which part of a ticket decides, on a real encoder. All the tickets are model-written."""

import copy

import pytest

from tests.model.test_mail import AROUND, DOUBTFUL
from tests.support import ROOT, instant

pytestmark = pytest.mark.download
REQUESTS = {
    "You took the money from my card two times.": "Billing",
    "The courier has still not delivered my parcel.": "Shipping",
    "My password is refused and I am locked out.": "Login",
}


@pytest.fixture(scope="module")
def router_once():
    return instant("sentence-transformers/all-MiniLM-L6-v2", ROOT / "examples" / "tickets.csv")


@pytest.fixture
def router(router_once):
    return copy.deepcopy(router_once)


def labels(model, around):
    return [found.label for found in model.predict([around.format(text) for text in REQUESTS])]


# Three are left out, since they can go either way: a form with a reply's very headers, an error above a quote, and a
# sentence about invoices below a signature.
CLEAR = [one for one in AROUND if "To: Us" not in one and "> {}" not in one]
CLEAR += ["{}" + below for below in DOUBTFUL if "invoices" not in below]


@pytest.mark.parametrize("around", CLEAR)
def test_the_request_decides(router_once, around):
    assert labels(router_once, around) == list(REQUESTS.values())


@pytest.mark.parametrize("form", [one for one in CLEAR if "Name:" in one or one.startswith(("From:", "Web", "Bot"))])
@pytest.mark.parametrize("request_", ["My invoice is wrong.", "Do you have any jobs for designers?"])
def test_correcting_one_form_changes_no_other(router, form, request_):
    router.add_examples(form.format(request_), "Jobs")
    assert router.predict(form.format(request_))[0].label == "Jobs"
    assert labels(router, form) == list(REQUESTS.values())


def test_a_short_request_with_a_reference_decides(router_once):
    texts = ["Cancel subscription 8812345. Thanks for your help.", "Close account 8812345, we loved the dark mode."]
    assert router_once.predict(texts[0])[0].label == "Cancellation"
    assert router_once.predict(texts[1])[0].passage == "Close account, we loved the dark mode."


@pytest.mark.parametrize(
    ("known", "other"),
    [("Thanks 🎉", "Thanks 💩"), ("I get error E-4012", "I get error E-4013")],
)
def test_a_text_that_differs_only_in_a_code_or_an_emoji_is_unfamiliar(router, known, other):
    router.add_examples(known, "New")
    assert [found.unfamiliar for found in router.predict([f"{known.lower()}!", other])] == [False, True]


def test_a_code_that_differs_within_a_class_does_not_make_a_text_unfamiliar(router):
    router.add_examples(["I get error E-4012", "I get error E-5100"], "New")
    assert not router.predict("I get error E-4013")[0].unfamiliar


@pytest.mark.parametrize("repeats", [12, 120])
def test_a_long_text_that_differs_only_in_its_last_word_is_unfamiliar(router, repeats):
    text = " ".join(REQUESTS) * repeats
    router.add_examples(f"{text} yes", "New")
    assert [found.unfamiliar for found in router.predict([f"{text} Yes.", f"{text} no"])] == [False, True]
