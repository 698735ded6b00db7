"""The classes that users hold. They inherit predicting and editing from `Classifier`, and add saving and loading."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from huggingface_hub import CommitInfo
from torch import nn

from ..inference.classifier import Classifier
from ..memory.labels import Label
from ..storage.reader import Source
from .configuration import RobertaRetrievalAugmentedConfig
from .loading import load_model, sources_of
from .network import RetrievalPreTrainedModel, has_adapter
from .saving import check_textless, contents_of, save_torch_model

if TYPE_CHECKING:
    from .exporting import Agreement

_PUSH_OPTIONS = ("commit_message", "commit_description", "private", "token", "revision", "create_pr", "parent_commit")


class EncoderForRetrievalAugmentedClassification(RetrievalPreTrainedModel):
    """A text classifier that decides from the nearest examples in its memory.

    `fit`, `load`, `from_pretrained` and `from_encoder` make one. Every edit is recorded, and one that fails changes
    nothing.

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
            encoder: A pretrained encoder's Hub name or folder. One that is cached is taken as it is there.
            labels: The classes.
            pairs: Whether inputs have two texts, which picks the default template.
            **options: The config's flags.

        Returns:
            The model, of the RoBERTa class if the encoder is one.

        Example:
            >>> fresh = EncoderForRetrievalAugmentedClassification.from_encoder(encoder, ["calm", "angry"])
        """
        from ..encoding.pretrained import cached_revision
        from .building import build_model

        return build_model(cls._class_for, str(encoder), labels, pairs, options, cached_revision(str(encoder)))

    def set_corpus(self, corpus: str | os.PathLike[str] | Sequence[str]) -> None:
        """Give fusion its corpus. That changes every key, so the history starts anew and unlabelled texts go.

        Args:
            corpus: A folder from `build_corpus`, or a list of texts to search exactly.

        Example:
            >>> fused = type(model).from_encoder(encoder, ["calm", "angry"], fusion="reranker")
            >>> fused.set_corpus(["Thanks, no rush", "This is outrageous!"])
        """
        from .new_keys import set_corpus

        set_corpus(self, corpus)

    def export(self, output_dir: str | os.PathLike[str], *, int8: bool = False) -> "Agreement":
        """Write a folder that `load` opens without torch. It takes the kernel readout and no fusion.

        Args:
            output_dir: The folder. Its history starts anew.
            int8: Store the encoder in a quarter of the size, which also runs faster. Scores then differ a little.

        Returns:
            The check against this model: how many `texts`, the share of `same_answers`, the `largest_difference` of a
            score, and the `largest_key_error`. An export is refused if that is over 0.1%, or for int8 over 40%.

        Example:
            >>> fit(rows, encoder=encoder, quality="instant").export("router-onnx")["same_answers"]  # doctest: +SKIP
            1.0
        """
        from .exporting import export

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
            include_texts: False leaves out the texts, their words view and the history. That copy may score a little
                differently, and the log says by how much. It cannot show its examples or be trained further.
            **options: Those of `push_to_hub`, and of transformers' `save_pretrained`.

        Example:
            >>> model.save_pretrained("router")
        """
        if not self.should_save_on_this_rank(is_main_process):
            return
        folder = Path(save_directory)
        push_options = {name: options.pop(name) for name in _PUSH_OPTIONS if name in options}
        repo_id = options.pop("repo_id", folder.resolve().name)
        save_torch_model(self, folder, include_texts, options)
        if push_to_hub:
            self.push_to_hub(repo_id, include_texts=include_texts, **push_options)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **options: Any) -> Self:
        """Load a saved classifier with its tokenizer, or start a new one from an encoder's checkpoint.

        A damaged or incomplete classifier is an error. A new one is untrained, and has an empty memory.

        Args:
            pretrained_model_name_or_path: A folder or a Hub name.
            **options: Those of transformers' `from_pretrained`. A new classifier takes those that name the classes,
                reach the Hub, place the model or set the encoder's config, and the options of `from_encoder`.

        Returns:
            The model, in evaluation mode; with `output_loading_info=True`, it and the report on its weights.

        Example:
            >>> model.save_pretrained("router")
            >>> again = type(model).from_pretrained("router")
            >>> fresh = type(model).from_pretrained(encoder, num_labels=2, objective="em-l")
        """
        source, adapter = sources_of(pretrained_model_name_or_path, options)
        if adapter is None and source.is_plain_checkpoint():
            from .building import model_from_checkpoint

            return cast(Self, model_from_checkpoint(cls._class_for, source.name, options))
        wants_info = options.pop("output_loading_info", False)
        model, info = load_model(cls, super().from_pretrained, source, adapter, options)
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
            include_texts: False leaves out the texts of the memory and the corpus, as in `save_pretrained`.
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
        from .hub import open_branch, push

        self.add_model_tags(tags or [])
        check_textless(self.config, include_texts)
        branch = open_branch(repo_id, private=private, token=token, revision=revision, create_pr=create_pr)
        contents = contents_of(self, include_texts, {"max_shard_size": max_shard_size})
        return push(contents, branch, commit_message, commit_description, create_pr, parent_commit)

    def resize_token_embeddings(self, *arguments: Any, **options: Any) -> nn.Embedding:
        """Resize the encoder's embeddings, after tokens were added to `model.tokenizer` or to the Trainer's.

        Args:
            *arguments: Those of transformers' method, such as the new number of tokens.
            **options: The same.

        Returns:
            The embeddings. If `model.tokenizer` has changed, the memory is encoded again.

        Example:
            >>> model.resize_token_embeddings(1000, mean_resizing=False).num_embeddings
            1000
        """
        from .new_keys import follow_tokenizer

        embeddings = self.backbone.resize_token_embeddings(*arguments, **options)
        self.config.encoder_config.vocab_size = embeddings.num_embeddings
        follow_tokenizer(self)
        return embeddings

    @classmethod
    def _class_for(cls, model_type: str) -> "type[EncoderForRetrievalAugmentedClassification]":
        """A user's subclass stays. Of our two classes, the encoder's family picks one."""
        return model_class_for(model_type) if cls in MODEL_CLASSES else cls

    @staticmethod
    def _open(folder: Path) -> Classifier:
        source = Source(folder)
        config = source.config()
        if "runtime" not in config:
            return model_class_for(config.get("model_type")).from_pretrained(folder)
        from ..inference.exported import load_exported

        return load_exported(source)

    def _earlier_model(self, folder: Path) -> Self:
        earlier = cast(Self, self._open(folder)).to(self.device)
        earlier.provenance = replace(self.provenance, base=earlier.provenance.base if has_adapter(earlier) else None)
        return earlier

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

    @property
    def roberta(self) -> nn.Module:
        """The encoder, under the name that it has in transformers' RoBERTa classes.

        Example:
            >>> _ = model.roberta.embeddings.requires_grad_(False)
        """
        return self.backbone.base_model


MODEL_CLASSES = (EncoderForRetrievalAugmentedClassification, RobertaForRetrievalAugmentedClassification)


def model_class_for(model_type: object) -> type[EncoderForRetrievalAugmentedClassification]:
    is_roberta = model_type == RobertaRetrievalAugmentedConfig.model_type
    return RobertaForRetrievalAugmentedClassification if is_roberta else EncoderForRetrievalAugmentedClassification
