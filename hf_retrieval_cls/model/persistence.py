"""`save_pretrained`, `from_pretrained` and `push_to_hub`, extended to the memory, the corpus and the card."""

import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import EntryNotFoundError

from .card import CARD_MARK
from .errors import logger
from .loading import load
from .saving import check_textless, save

_PUSH_OPTIONS = ("commit_message", "commit_description", "private", "token", "revision", "create_pr")
# What an earlier push may have left that would now be wrong, or would keep texts in view.
_REPLACED = ["model*.safetensors*", "adapter_*", "corpus-*"]


class PersistenceMixin:
    def save_pretrained(
        self: Any,
        save_directory: str | PathLike,
        is_main_process: bool = True,
        *,
        push_to_hub: bool = False,
        include_texts: bool = True,
        **options: Any,
    ) -> None:
        """Save weights, memory, corpus, tokenizer, code and card as one atomic step.

        With `include_texts=False` the copy predicts the same, but cannot show its examples or be trained further.
        """
        if not self.should_save_on_this_rank(is_main_process):
            return
        folder = Path(save_directory)
        push_options = {name: options.pop(name) for name in _PUSH_OPTIONS if name in options}
        repo_id = options.pop("repo_id", folder.resolve().name)
        self._save(folder, str(save_directory), include_texts, options)
        if push_to_hub:
            self.push_to_hub(repo_id, include_texts=include_texts, **push_options)

    @classmethod
    def from_pretrained(cls: Any, pretrained_model_name_or_path: str | PathLike, **options: Any) -> Any:
        """Load a saved classifier with its tokenizer. A damaged or incomplete one is an error."""
        wants_info = options.pop("output_loading_info", False)
        options.setdefault("use_kernels", False)  # they are downloaded, and a saved model must open offline
        parent: Any = super()
        model, info = load(cls, parent.from_pretrained, pretrained_model_name_or_path, options)
        return (model, info) if wants_info else model

    def push_to_hub(
        self: Any,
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
    ) -> Any:
        """Upload the whole model in one commit. A new repository is private unless `private=False`."""
        if not include_texts:
            check_textless(self)
        api = HfApi(token=token)
        repo_id = api.create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
        _announce(self, repo_id, bool(api.model_info(repo_id).private), include_texts)
        if revision is not None and not revision.startswith("refs/pr") and not create_pr:
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        if tags:
            self.add_model_tags(tags)
        with tempfile.TemporaryDirectory() as folder:
            self._save(Path(folder), repo_id, include_texts, {"max_shard_size": max_shard_size})
            return api.upload_folder(
                repo_id=repo_id,
                folder_path=folder,
                revision=revision,
                create_pr=create_pr,
                commit_message=commit_message or "Upload the classifier with its memory",
                commit_description=commit_description,
                ignore_patterns=[".*", *(["README.md"] if _has_own_card(api, repo_id, revision) else [])],
                delete_patterns=_REPLACED,
            )

    def _save(self: Any, folder: Path, address: str, include_texts: bool, options: dict[str, Any]) -> None:
        parent: Any = super()
        if not include_texts:
            # One taken earlier would still hold the texts.
            options.pop("state_dict", None)
        # The Trainer resumes from the raw file, so keys must keep the names that they have in the model.
        options["save_original_format"] = False
        save(
            self,
            folder,
            lambda staging: parent.save_pretrained(staging, **options),
            include_texts=include_texts,
            address=address,
        )


def _announce(model: Any, repo_id: str, private: bool, include_texts: bool) -> None:
    place = f"the {'private' if private else 'PUBLIC'} repository {repo_id}"
    if not include_texts:
        logger.warning("Uploading to %s without texts. Any that an earlier push held stay in its history.", place)
        return
    texts = sum(text is not None for text in model._state().texts)
    corpus = " and the corpus" if hasattr(model, "corpus") else ""
    logger.warning(
        "Uploading to %s. The model holds your own text: %d memory examples%s, readable by anyone with access. "
        "include_texts=False (--no-texts) leaves the texts out.",
        *(place, texts, corpus),
    )


def _has_own_card(api: HfApi, repo_id: str, revision: str | None) -> bool:
    try:
        path = api.hf_hub_download(repo_id, "README.md", revision=revision)
    except EntryNotFoundError:
        return False
    return CARD_MARK not in Path(str(path)).read_text(encoding="utf-8", errors="replace")
