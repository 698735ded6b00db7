"""What `predict` and `explain` return."""

from dataclasses import asdict, dataclass, field

from ..memory.labels import Label
from ..memory.rows import ExampleId
from ..support import JsonObject, quote_value


@dataclass(frozen=True)
class Neighbor:
    """A memory example, and its part in one prediction.

    Attributes:
        id: The example's id, which `relabel` and `remove_examples` take.
        text: Its text, or None in a copy without texts.
        label: Its label. Of several tags, the one that it speaks for here.
        weight: Its share among `Prediction.neighbors`, which sum to 1. In the mixture it is P(z | x).
        score: In the mixture P(predicted label | x, z), and under the kernel the prediction's own score. None for an
            example that is not among `neighbors`.
        similarity: The cosine between its key and the input's.
        text_pair: Its second text, if it has one.
        contribution: Its exact, signed part in `Prediction.class_score`. Under the kernel, an example of the runner-up
            has its part in that class's score.
        kind: "example", or "description" where a class has only descriptions to show.
        labels: All its labels.
        passage: Of a text in chunks, the one that counts most. Otherwise what was read, if not all of it.
        source: Who labelled it: "person", "check" or "machine".

    Example:
        >>> neighbor = model.explain("I was charged twice").neighbors[0]
        >>> 0 < neighbor.weight <= 1
        True
    """

    id: ExampleId
    text: str | None
    label: Label | None
    weight: float
    score: float | None
    similarity: float
    text_pair: str | None = None
    contribution: float = 0.0
    kind: str = "example"
    labels: list[Label] = field(default_factory=list)
    passage: str | None = None
    source: str = "person"


@dataclass(frozen=True)
class Prediction:
    """The answer for one text.

    Attributes:
        label: The predicted class, or the likeliest tag that is given. It is None where there is none.
        score: The probability of `best_label`.
        scores: The probability of each class.
        best_label: The likeliest class, whatever the threshold.
        runner_up: The second likeliest.
        familiarity: How like the memory the text is, from -1 to 1. None if the model does not consult its memory.
        unfamiliar: Whether that is unusually low, most of the text is unknown to the tokenizer, or it differs from an
            example only in what the encoder hardly sees, such as a code.
        truncated: Whether the text is longer than the model reads.
        neighbors: From `explain`: the examples behind the score, which is the sum of their `weight * score`.
        runner_up_neighbors: From `explain`: the strongest examples of the runner-up.
        blank: Whether the text was empty or missing. The other fields then describe an empty input.
        class_score: From `explain`: the sum of the neighbors' `contribution` and of `unlisted`. In the mixture that is
            `score`; under the kernel, `scores` is a softmax of such sums, or for tags a sigmoid.
        unlisted: From `explain`: the part of the other `examples`, of `descriptions` and of `unlabelled` texts.
        labels: The tags that are given, likeliest first. For a model of one label, that label if there is one.
        passage: Of a long text's chunks or a mail's parts, the one that counted most. Otherwise `read`.
        tag_neighbors: From `explain`: for each tag that is given, the examples behind its score.
        words: From `explain(words=True)`: each word, with how far the score falls when it is left out.
        abstain_reason: Why there is no `label`: "none of these", "unfamiliar", "under the threshold" or "blank".
        read: The text without its markup, quoted mail and references. None where the model read it as it is.
        parent: With labels such as "Billing > Refund", the level above `label`. For a text that is under the
            threshold, the lowest parent whose score is high enough. Otherwise None.
        parent_scores: The summed scores of the classes under each parent.

    Example:
        >>> prediction = model.predict("I was charged twice")[0]
        >>> prediction.scores[prediction.best_label] == prediction.score
        True
    """

    label: Label | None
    score: float
    scores: dict[Label, float]
    best_label: Label
    runner_up: Label
    familiarity: float | None
    unfamiliar: bool
    truncated: bool
    neighbors: list[Neighbor] = field(default_factory=list)
    runner_up_neighbors: list[Neighbor] = field(default_factory=list)
    blank: bool = False
    class_score: float | None = None
    unlisted: dict[str, float] = field(default_factory=dict)
    labels: list[Label] = field(default_factory=list)
    passage: str | None = None
    tag_neighbors: dict[Label, list[Neighbor]] = field(default_factory=dict)
    words: list[tuple[str, float]] = field(default_factory=list)
    abstain_reason: str | None = None
    read: str | None = None
    parent: str | None = None
    parent_scores: dict[str, float] = field(default_factory=dict)

    @property
    def abstained(self) -> bool:
        """Whether there is no `label`.

        Example:
            >>> model.predict("I was charged twice")[0].abstained
            False
        """
        return self.label is None

    def to_dict(self) -> JsonObject:
        """Give the fields and `abstained` as plain values that `json.dumps` takes.

        Returns:
            A dict in which each neighbor is a dict too. For a blank text all but `blank` and `abstained` are None,
            as in the output of `retrieval-cls predict`.

        Example:
            >>> model.predict(" ")[0].to_dict()["score"] is None
            True
        """
        values = {**vars(self), "scores": dict(self.scores), "unlisted": dict(self.unlisted)}
        values |= {name: [asdict(item) for item in values[name]] for name in ("neighbors", "runner_up_neighbors")}
        values["tag_neighbors"] = {tag: list(map(asdict, neighbors)) for tag, neighbors in self.tag_neighbors.items()}
        values["parent_scores"] = dict(self.parent_scores)
        values |= {"labels": list(self.labels), "words": list(map(list, self.words))}
        if self.blank:
            values = dict.fromkeys(values)
        return {**values, "blank": self.blank, "abstained": self.abstained}

    def __repr__(self) -> str:
        if self.blank:
            return "Prediction(label=None, blank=True)"
        parts = [f"label={quote_value(self.label)}", f"score={self.score:.3f}"]
        if len(self.labels) > 1:
            parts[0] = f"labels={self.labels}"
        if self.abstained:
            parts += [f"best_label={quote_value(self.best_label)}", f"abstain_reason={self.abstain_reason!r}"]
        if self.abstained and self.parent is not None:
            parts.append(f"parent={quote_value(self.parent)}")
        parts.append(f"runner_up={quote_value(self.runner_up)}")
        parts += [f"{name}=True" for name in ("unfamiliar", "truncated") if getattr(self, name)]
        if self.neighbors:
            parts.append(f"neighbors=<{len(self.neighbors)}>")
        return f"Prediction({', '.join(parts)})"
