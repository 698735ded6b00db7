"""Defines the bodies that the routes take. A misspelt field is an error, and no value is converted."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeVar

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ..inference.classifier import Classifier
from ..memory.inputs import Records, read_records
from ..memory.rows import LabelSource
from ..support import JsonObject
from .settings import MOST_TEXTS

Item = TypeVar("Item")
Batch = Annotated[list[Item], Field(max_length=MOST_TEXTS, fail_fast=True)]
Count = Annotated[int, Query(ge=0, le=2**31)]
# A number must fit the 64 bits that other programs read it into.
Name = str | Annotated[int, Field(gt=-(2**63), lt=2**63)] | bool
Labelling = Name | Batch[Name]
_LABELS_DESCRIPTION = (
    "One for each; for tags, a list for each. By default the records' own. A new label is a new class."
)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class WithTexts(Body):
    texts: Batch[str | dict[str, JsonValue] | None] = Field(
        description=f"Up to {MOST_TEXTS:,} texts, or records with the fields that the model was made from.",
        examples=[["I was charged twice"]],
    )
    text_pairs: Batch[str | None] | None = Field(None, description="The second text of each.")

    def records(self, model: Classifier) -> Records:
        return read_records(model._parts.store.memory.fields, self.texts, self.text_pairs)


class Question(WithTexts):
    short: bool = Field(False, description="Give only `label` (for tags `labels`), `score` and `abstain_reason`.")
    explain: bool = Field(False, description="Add the examples behind each score.")
    words: bool = Field(False, description="Also add each word's effect.")
    trial: bool = Field(False, description="These texts are no traffic, so they are neither counted nor collected.")
    at_least_one: bool | None = Field(None, description="Give a text its likeliest tag where none is sure enough.")


class Pair(Body):
    text: str
    text_pair: str | None = None


class Parameters(BaseModel):
    top_k: int | None = Field(None, ge=1, le=2**31)


class HubQuestion(BaseModel):
    """Clients add fields of their own, which are passed over."""

    inputs: str | Pair | Batch[str | Pair] = Field(description="A text, a pair, or a list of them.")
    parameters: Parameters | None = Field(None, description="`top_k` keeps only the likeliest classes.")


class NewExamples(WithTexts):
    labels: Batch[Labelling] | None = Field(None, description=_LABELS_DESCRIPTION, examples=[["Billing"]])
    ids: Batch[Name | None] | None = Field(None, description="Your own; by default the records' own, or numbers.")
    source: LabelSource = Field("person", description="`check` for a labelled random sample of the traffic.")

    def given_labels(self, records: Records, model: Classifier) -> Sequence[object]:
        return records.labels(model._parts.store.memory.space) if self.labels is None else self.labels


class NewLabel(Body):
    label: Name | None = Field(None, description="The example's class.")
    labels: Batch[Name] | None = Field(None, description="Or else its tags.")


class Renaming(Body):
    old: Name
    new: Name


class Merging(Body):
    labels: Batch[Name] = Field(description="The classes to fold.")
    into: Name = Field(description="One of them, another class, or a new name.")


class Dropping(Body):
    label: Name


class Keeping(Body):
    id: Name = Field(description="The suspect's id.")


class Erasing(Body):
    text: str = Field(description="Every text that contains this phrase is erased.")


class Measuring(Body):
    target_precision: float | None = Field(
        None, gt=0, lt=1, description="Set the threshold for it; by default the one that it was set for, if any."
    )


class InboxRows(Body):
    rows: list[int] = Field(description="Rows of the inbox, as its tickets and topics number them.", fail_fast=True)
    digests: list[str] | None = Field(
        None, description="The `digest` of each. It is a 409 if a row now has another text.", fail_fast=True
    )


class InboxLabels(InboxRows):
    labels: Batch[Name] = Field(description="The label that they all get, or their tags.")


class TicketAnswer(Body):
    ticket: str = Field(max_length=100, description="As GET /inbox/tickets names it.")
    row: int | None = Field(None, description="Its row, by which another worker finds a text that is newly collected.")
    labels: Batch[Name] | None = Field(None, description="Its label, or its tags.")
    instead: Literal["none of these", "skip"] | None = None


class Description(Body):
    label: Name
    description: str = Field("", description="What belongs to the class. Its name serves where this is empty.")


class Described(Body):
    classes: Batch[Description]
    replaces: str | None = Field(None, description="The version of the model that this one is to replace.")


class UploadOptions(BaseModel):
    """An upload's body is the file itself, so these are in the address."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(max_length=255, description="The file's name, whose suffix says what kind it is.")
    preview: bool = Field(False, description="Only say how it would be read.")
    replaces: str | None = Field(
        None, description="The `inbox_stamp`, or for a model the version, that you saw. Else a 409."
    )
    text_column: str | None = Field(None, description="This and the rest are the reading options.")
    pair_column: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    multi_label: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    quoting: bool | None = None
    sheet: str | None = None

    def reading(self) -> JsonObject:
        return self.model_dump(exclude={"name", "preview", "replaces"}, exclude_none=True)


class Refusal(BaseModel):
    error: str = Field(description="The field, what is wrong with it, and the fix.")


def with_notes(answer: JsonObject, notes: list[str]) -> JsonObject:
    """Tell the client what was noted on its request, since it does not see the server's log."""
    return answer | {"notes": notes} if notes else answer
