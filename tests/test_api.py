"""Every public name has a docstring that covers its arguments, and an example that runs."""

import copy
import doctest
import inspect

import pytest

import hf_retrieval_cls
from scripts.docs.api_reference import PAGE, public_objects, reference

ROWS = [
    {"text": "I was charged twice", "label": "Billing"},
    {"text": "I was charged twice today", "label": "Billing"},
    {"text": "Where is my invoice?", "label": "Billing"},
    {"text": "Locked out", "label": "Login"},
    {"text": "No password", "label": "Login"},
]
OBJECTS = dict(public_objects())


@pytest.fixture(scope="module")
def router(encoder):
    return hf_retrieval_cls.fit(ROWS, encoder=encoder, head="prototype", max_steps=0)


@pytest.mark.parametrize("name", OBJECTS)
def test_the_docstring(name, router, encoder, tmp_path, monkeypatch):
    thing = OBJECTS[name]
    if inspect.isfunction(thing):
        arguments = [
            name for name in inspect.signature(thing).parameters if name not in ("self", "cls", "_internal_call")
        ]
        assert [argument for argument in arguments if f"{argument}: " not in thing.__doc__] == []
    monkeypatch.chdir(tmp_path)
    names = {public: getattr(hf_retrieval_cls, public) for public in hf_retrieval_cls.__all__}
    names |= {"model": copy.deepcopy(router), "rows": ROWS, "encoder": encoder}
    test = doctest.DocTestParser().get_doctest(thing.__doc__, names, name, None, 0)
    assert test.examples and doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0


def test_the_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == reference()


def test_a_model_shows_as_one_line(router, encoder):
    assert repr(router) == (
        f"RobertaForRetrievalAugmentedClassification({encoder!r}, 2 classes, 5 examples, "
        "readout='mixture', head='prototype', objective='r-l', fusion='none')"
    )


def test_encode_gives_the_memory_s_keys(router):
    assert router.encode([row["text"] for row in ROWS]) == pytest.approx(router._parts.store.memory.rows.keys)
    assert router.encode([]).shape == (0, 16)
