"""The classes that users hold. `Classifier` does the predicting and editing, and `network` the computing."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from huggingface_hub import CommitInfo
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from ..inference.classifier import Ids, Labels
from ..inference.prediction import Prediction
from ..inference.readout import BATCH_SIZE
from ..memory.inputs import Texts, text_lists
from ..memory.labels import Descriptions, Label, distinct_labels, required_label
from ..memory.memory import ExampleId, Memory
from ..support.errors import UsageError, logger
from ..support.formats import JsonObject
from .building import encoder_parts
from .configuration import RobertaRetrievalAugmentedConfig
from .exporting import export
from .hub import open_target, push
from .loading import load_model
from .memory_module import MemoryModule, with_encoding
from .network import RetrievalPreTrainedModel
from .saving import check_textless, save

_PUSH_OPTIONS = ("commit_message", "commit_description", "private", "token", "revision", "create_pr", "parent_commit")


class EncoderForRetrievalAugmentedClassification(RetrievalPreTrainedModel):
    """A text classifier that decides from the nearest examples in its memory.

    `fit`, `load` and `from_encoder` make one. Every edit is recorded, and one that fails changes nothing.

    Args:
        config: A config that `from_encoder` derived.
        backbone: The pretrained encoder; by default a random one.
        query_encoder: The frozen encoder, for a model that has one; by default a random one.

    Example:
        >>> model.labels
        ['Billing', 'Login']
    """

    @classmethod
    def from_encoder(
        cls, encoder: str | os.PathLike[str], labels: Sequence[Label], *, pairs: bool = False, **options: object
    ) -> "EncoderForRetrievalAugmentedClassification":
        """Build an untrained classifier with an empty memory.

        Args:
            encoder: A pretrained encoder's Hub name or folder.
            labels: The classes.
            pairs: Whether inputs have two texts, which picks the default template.
            **options: The config's flags.

        Returns:
            The model, of the RoBERTa class if the encoder is one.

        Example:
            >>> fresh = EncoderForRetrievalAugmentedClassification.from_encoder(encoder, ["calm", "angry"])
        """
        classes = distinct_labels([required_label(label, f"labels[{index}]") for index, label in enumerate(labels)])
        parts = encoder_parts(str(encoder), classes, pairs, options)
        model_class = model_class_for(parts.config.model_type) if cls in MODEL_CLASSES else cls
        model = model_class(parts.config, backbone=parts.backbone, query_encoder=parts.query_encoder)
        model.tokenizer = parts.tokenizer
        if parts.projection_weights:
            model.projection.load_state_dict(parts.projection_weights)
        model.memory = MemoryModule(parts.config, classes)  # the config has the classes as strings only
        return model.eval()

    def predict(
        self,
        texts: Texts,
        text_pairs: Texts | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        progress: bool = False,
        at_least_one: bool | None = None,
    ) -> list[Prediction]:
        """Classify texts.

        Args:
            texts: One text, or a list, array or Series of them. A blank or missing one gets no label.
            text_pairs: The second text of each.
            batch_size: Texts per pass through the encoder.
            progress: Show a bar on a terminal.
            at_least_one: Give a text its likeliest tag where none reaches the threshold. By default that is done if
                every example has a tag and no threshold was set.

        Returns:
            One prediction per text, in the order given.

        Example:
            >>> [prediction.label for prediction in model.predict(["I was charged twice", ""])]
            ['Billing', None]
        """
        return self.classifier.predict(
            texts, text_pairs, batch_size=batch_size, progress=progress, at_least_one=at_least_one
        )

    @overload
    def explain(  # type: ignore[overload-overlap]
        self,
        texts: str,
        text_pairs: str | None = None,
        *,
        batch_size: int = ...,
        progress: bool = ...,
        at_least_one: bool | None = ...,
        words: bool = ...,
    ) -> Prediction: ...

    @overload
    def explain(
        self,
        texts: Iterable[str | None],
        text_pairs: Texts | None = None,
        *,
        batch_size: int = ...,
        progress: bool = ...,
        at_least_one: bool | None = ...,
        words: bool = ...,
    ) -> list[Prediction]: ...

    def explain(
        self,
        texts: Texts,
        text_pairs: Texts | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        progress: bool = False,
        at_least_one: bool | None = None,
        words: bool = False,
    ) -> Prediction | list[Prediction]:
        """Classify texts, and show the examples behind each score.

        Args:
            texts: As for `predict`.
            text_pairs: The second text of each.
            batch_size: Texts per pass through the encoder.
            progress: Show a bar on a terminal.
            at_least_one: As for `predict`.
            words: Also find each word's effect, by leaving it out. That takes up to 65 passes per text. A long text's
                passage is taken alone, and of over 64 words, neighbors are left out together.

        Returns:
            A prediction with its `neighbors`, or a list of them if `texts` is not one string.

        Example:
            >>> model.explain("I was charged twice").neighbors[0].text
            'I was charged twice'
        """
        return self.classifier.explain(
            texts, text_pairs, batch_size=batch_size, progress=progress, at_least_one=at_least_one, words=words
        )

    def encode(self, texts: Texts, text_pairs: Texts | None = None, *, batch_size: int = BATCH_SIZE) -> np.ndarray:
        """Compute the keys under which the memory would hold these texts.

        Args:
            texts: As for `predict`.
            text_pairs: The second text of each.
            batch_size: Texts per pass through the encoder.

        Returns:
            A float32 array with a row per text. They have length 1 only if the encoder normalises them.

        Example:
            >>> model.encode(["a text", "another"]).shape == (2, model.config.hidden_size)
            True
        """
        return self.classifier.encode(texts, text_pairs, batch_size=batch_size)

    @property
    def labels(self) -> list[Label]:
        """The classes, in the order of the logits.

        Example:
            >>> model.labels
            ['Billing', 'Login']
        """
        return self._store_in_force().memory.labels

    @property
    def threshold(self) -> float | None:
        """The score under which `predict` abstains, or withholds a tag.

        Example:
            >>> model.threshold is None
            True
        """
        return self.classifier.threshold

    @property
    def threshold_is_stale(self) -> bool:
        """Whether the memory has been edited since the threshold was set. `reestimate` sets it again.

        Example:
            >>> model.set_threshold(0.6)
            >>> model.relabel(0, "Login")
            >>> model.threshold_is_stale
            True
        """
        return self.classifier.threshold_is_stale

    @property
    def estimate(self) -> JsonObject | None:
        """The accuracy to expect on texts like the examples, or None if it was not measured.

        It has `accuracy`, its 95% `accuracy_interval`, `macro_f1`, `ece` (None where these were not the calibrated
        scores), the `rows` and the `method` that it comes from, and whether edits have made it `stale`. For tags,
        `accuracy` is the share of texts with exactly their tags, and `micro_f1` has a `micro_f1_interval`.

        Example:
            >>> low, high = model.estimate["accuracy_interval"]
            >>> low <= model.estimate["accuracy"] <= high
            True
        """
        return self.classifier.estimate

    def examples(self) -> list[JsonObject]:
        """List the memory.

        Returns:
            Rows that `fit` can train on, with `id`, `text`, `label` or `labels`, and any `text_pair`.

        Example:
            >>> model.examples()[0]
            {'id': 0, 'text': 'I was charged twice', 'label': 'Billing'}
        """
        return self.classifier.examples()

    def add_examples(
        self, texts: Texts, labels: Labels, text_pairs: Texts | None = None, *, ids: Ids | None = None
    ) -> list[ExampleId]:
        """Remember examples. Each text gets its label outright, and similar texts move towards it.

        Args:
            texts: One text or several.
            labels: One each, or one for all; for tags, a list each. A new label is a new class.
            text_pairs: The second text of each.
            ids: Your own ids; by default the next free numbers.

        Returns:
            The examples' ids.

        Example:
            >>> model.add_examples("Can we book a demo?", "Sales", ids="T-1")
            ['T-1']
        """
        return self.classifier.add_examples(texts, labels, text_pairs, ids=ids)

    def relabel(self, ids: Ids, labels: Labels) -> None:
        """Give examples other labels.

        Args:
            ids: One id or several.
            labels: One each, or one for all; for tags, a list each. A new label is a new class.

        Example:
            >>> model.relabel([0, 1], "Refunds")
        """
        self.classifier.relabel(ids, labels)

    def remove_examples(self, ids: Ids, *, purge: bool = False) -> None:
        """Forget examples. What the encoder learned from them stays in its weights.

        Args:
            ids: One id or several.
            purge: Erase their texts from the history too, for good. The ids may then be of examples removed earlier.

        Example:
            >>> model.remove_examples(0, purge=True)
        """
        self.classifier.remove_examples(ids, purge=purge)
        if purge and hasattr(self, "corpus"):
            logger.warning("The corpus may hold the same texts. `set_corpus` replaces it.")

    def rename_class(self, old: Label, new: Label) -> None:
        """Rename a class.

        Args:
            old: Its name now.
            new: A name that no other class has.

        Example:
            >>> model.rename_class("Login", "Account")
        """
        self.classifier.rename_class(old, new)

    def merge_classes(self, labels: Labels, into: Label) -> None:
        """Fold classes into one.

        Args:
            labels: The classes to fold.
            into: One of them, another class, or a new name.

        Example:
            >>> model.relabel(0, "Refunds")
            >>> model.merge_classes(["Billing", "Refunds"], into="Money")
        """
        self.classifier.merge_classes(labels, into)

    def drop_class(self, label: Label) -> None:
        """Remove a class with all its examples, or take a tag off its examples.

        Args:
            label: The class. At least two others must remain.

        Example:
            >>> model.relabel(0, "Spam")
            >>> model.drop_class("Spam")
        """
        self.classifier.drop_class(label)

    def describe_classes(self, label_descriptions: Descriptions) -> None:
        """Say in words what classes mean, in place of what was said before. It needs the kernel readout.

        Args:
            label_descriptions: By class, a text or several; an empty one stands for the name. A new label is a new
                class, which needs no example.

        Example:
            >>> router = fit(rows, encoder=encoder, quality="instant")
            >>> router.describe_classes({"Sales": "demos, quotes and trials"})
        """
        self.classifier.describe_classes(label_descriptions)

    def set_threshold(self, threshold: float | None, *, abstain_unfamiliar: bool = False) -> None:
        """Make `predict` abstain on low scores.

        Args:
            threshold: The lowest score that gets a label, from 0 to 1, or None for any score.
            abstain_unfamiliar: Also give no label to `unfamiliar` texts.

        Example:
            >>> model.set_threshold(0.6)
        """
        self.classifier.set_threshold(threshold, abstain_unfamiliar=abstain_unfamiliar)

    def history(self) -> list[JsonObject]:
        """List the edits that `undo` can take back: the last 1,000, or fewer if they hold over 20,000 examples.

        Returns:
            A dict per edit, oldest first, with its `time` in UTC, its `action` and that action's arguments.

        Example:
            >>> model.relabel(0, "Login")
            >>> model.history()
            [{'time': '...', 'action': 'relabel', 'ids': [0], 'labels': ['Login']}]
        """
        return self.classifier.history()

    def undo(self) -> JsonObject:
        """Take back the last edit. Removed examples return with their ids, in their places.

        Returns:
            That edit's entry, which leaves the history.

        Example:
            >>> model.remove_examples(0)
            >>> model.undo()["action"]
            'remove'
        """
        return self.classifier.undo()

    def set_corpus(self, corpus: str | os.PathLike[str] | Sequence[str]) -> None:
        """Give fusion its corpus. That changes every key, so the history starts anew and unlabelled texts go.

        Args:
            corpus: A folder from `build_corpus`, or a list of texts to search exactly.

        Example:
            >>> fused = type(model).from_encoder(encoder, ["calm", "angry"], fusion="reranker")
            >>> fused.set_corpus(["Thanks, no rush", "This is outrageous!"])
        """
        if self.config.fusion == "none":
            raise UsageError("A corpus has no use with fusion='none'. Choose a fusion, or leave the corpus out.")
        parts = self.parts
        parts.store.memory.without_kinds("unlabelled").required_texts("Changing the corpus")

        def with_new_keys(old: Memory) -> Memory:
            kept = old.without_kinds("unlabelled")
            return with_encoding(kept, parts.encoder.encode(kept.required_texts("This"), kept.text_pairs), self.config)

        with self.corpus.restored_on_error():
            if isinstance(corpus, str | os.PathLike):
                self.corpus.attach(Path(corpus))
            else:
                texts = list(dict.fromkeys(filter(None, text_lists(corpus, None)[0])))
                if not texts:
                    raise UsageError("The corpus has no text. Give at least one that is not blank.")
                self.corpus.fill(texts, self.query_encoder(texts).cpu().numpy())
            parts.store.rebuild(with_new_keys)

    def export(self, output_dir: str | os.PathLike[str], *, int8: bool = False) -> JsonObject:
        """Write a folder that `load` opens without torch. It takes the kernel readout and no fusion.

        Args:
            output_dir: The folder. Its history starts anew.
            int8: Store the encoder in a quarter of the size. Scores then differ a little.

        Returns:
            The check against this model: how many `texts`, the share of `same_answers`, and the `largest_difference`.

        Example:
            >>> fit(rows, encoder=encoder, quality="instant").export("router-onnx")["same_answers"]  # doctest: +SKIP
            1.0
        """
        return export(self, Path(output_dir), int8=int8)

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        *,
        push_to_hub: bool = False,
        include_texts: bool = True,
        **options: Any,
    ) -> None:
        """Save weights, memory, history, corpus, tokenizer, code and card as one atomic step.

        It replaces only files that an earlier save wrote, and leaves weights that have not changed as they are.

        Args:
            save_directory: The folder.
            is_main_process: Other processes save nothing.
            push_to_hub: Also push it, to `repo_id` or else to the folder's name.
            include_texts: False leaves out the texts and the history. That copy predicts the same, but cannot show
                its examples or be trained further.
            **options: Those of `push_to_hub`, and of transformers' `save_pretrained`.

        Example:
            >>> model.save_pretrained("router")
        """
        if not self.should_save_on_this_rank(is_main_process):
            return
        folder = Path(save_directory)
        push_options = {name: options.pop(name) for name in _PUSH_OPTIONS if name in options}
        repo_id = options.pop("repo_id", folder.resolve().name)
        state_dict = options.pop("state_dict", None)
        save(self, folder, include_texts=include_texts, state_dict=state_dict, options=options)
        if push_to_hub:
            self.push_to_hub(repo_id, include_texts=include_texts, **push_options)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **options: Any) -> Self:
        """Load a saved classifier with its tokenizer. A damaged or incomplete one is an error.

        Args:
            pretrained_model_name_or_path: A folder or a Hub name.
            **options: Those of transformers' `from_pretrained`.

        Returns:
            The model, in evaluation mode; with `output_loading_info=True`, it and the report on its weights.

        Example:
            >>> model.save_pretrained("router")
            >>> again = type(model).from_pretrained("router")
        """
        wants_info = options.pop("output_loading_info", False)
        options.setdefault("use_kernels", False)  # they are downloaded, and a saved model must open offline
        model, info = load_model(cls, super().from_pretrained, pretrained_model_name_or_path, options)
        return (model, info) if wants_info else model  # type: ignore[return-value]

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        include_texts: bool = True,
        token: str | bool | None = None,
        revision: str | None = None,
        commit_message: str | None = None,
        commit_description: str | None = None,
        create_pr: bool = False,
        max_shard_size: int | str = "50GB",
        tags: list[str] | None = None,
        parent_commit: str | None = None,
    ) -> CommitInfo:
        """Upload the model, without its history, in one commit. A push that would undo a newer edit is refused.

        Args:
            repo_id: The repository, as owner/name.
            private: A new repository is private unless this is False. True also refuses an existing public one.
            include_texts: False leaves out the texts of the memory and the corpus.
            token: A token that may write; by default the one of `hf auth login`.
            revision: The branch.
            commit_message: The commit's subject.
            commit_description: Its body.
            create_pr: Open a pull request instead.
            max_shard_size: The largest weights file.
            tags: More tags for the card.
            parent_commit: The branch's latest commit, to replace its model whatever edits that has.

        Returns:
            The commit.

        Example:
            >>> model.push_to_hub("me/router", include_texts=False)  # doctest: +SKIP
        """
        if not include_texts:
            check_textless(self.config)
        target = open_target(repo_id, private=private, token=token, revision=revision, create_pr=create_pr)
        if tags:
            self.add_model_tags(tags)
        return push(
            self,
            target,
            include_texts=include_texts,
            message=commit_message or "Upload the classifier with its memory",
            description=commit_description,
            create_pr=create_pr,
            parent_commit=parent_commit,
            options={"max_shard_size": max_shard_size},
        )

    def __repr__(self) -> str:
        config = self.config
        memory = self.memory.current_store().memory
        flags = ", ".join(f"{name}={getattr(config, name)!r}" for name in ("readout", "head", "objective", "fusion"))
        size = f"{len(memory.classes):,} classes, {len(memory.own_examples):,} examples"
        return f"{type(self).__name__}({config.encoder_name!r}, {size}, {flags})"


class RobertaForRetrievalAugmentedClassification(EncoderForRetrievalAugmentedClassification):
    """The classifier of every RoBERTa checkpoint. It has the arguments and methods of its base class.

    Example:
        >>> fresh = RobertaForRetrievalAugmentedClassification.from_encoder(encoder, ["calm", "angry"], head="prompt")
    """

    config_class = RobertaRetrievalAugmentedConfig


MODEL_CLASSES = (EncoderForRetrievalAugmentedClassification, RobertaForRetrievalAugmentedClassification)


def model_class_for(model_type: object) -> type[EncoderForRetrievalAugmentedClassification]:
    is_roberta = model_type == RobertaRetrievalAugmentedConfig.model_type
    return RobertaForRetrievalAugmentedClassification if is_roberta else EncoderForRetrievalAugmentedClassification


def register_auto_classes() -> None:
    """So that they load our models without `trust_remote_code`."""
    for model_class in MODEL_CLASSES:
        config_class = model_class.config_class
        AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
        AutoModel.register(config_class, model_class, exist_ok=True)
        AutoModelForSequenceClassification.register(config_class, model_class, exist_ok=True)
