"""Pushing a model to the Hub, as one commit that replaces only our own files and nobody's newer edit."""

import filecmp
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError

from ..storage.manifest import CARD, TOKENIZER_FILES, Manifest, Provenance, check_only_ours, read_manifest
from ..storage.writer import read_card, stage, with_card, write_errors
from ..support import UsageError, logger
from .card import is_generated
from .network import RetrievalPreTrainedModel
from .remote_code import shipped_files
from .saving import TorchContents


@dataclass(frozen=True)
class Branch:
    """A branch of a repository, as it is at one commit."""

    api: HfApi
    repo_id: str
    branch: str
    commit: str
    private: bool
    files: frozenset[str]

    @property
    def name(self) -> str:
        return f"The repository {self.repo_id}"

    def download(self, name: str) -> Path:
        return Path(str(self.api.hf_hub_download(self.repo_id, name, revision=self.commit)))

    def manifest(self) -> Manifest | None:
        return read_manifest(self.name, self.files, self.download)


def open_branch(
    repo_id: str, *, private: bool | None, token: str | bool | None, revision: str | None, create_pr: bool = False
) -> Branch:
    """Look at a branch, after making it and its repository if they do not exist."""
    api = HfApi(token=token)
    repo_id = api.create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
    info = api.model_info(repo_id)
    is_private = bool(info.private)
    if private and not is_private:
        raise UsageError(
            f"The repository {repo_id} is public, and this push was to be private. Make it private, push to another, "
            "or say that it may be public: private=False, --public, or hub_private_repo=False in training."
        )
    if revision is not None:
        if not revision.startswith("refs/pr") and not create_pr:
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        info = api.model_info(repo_id, revision=revision)
    files = frozenset(sibling.rfilename for sibling in info.siblings or [])
    return Branch(api, repo_id, revision or "main", str(info.sha), is_private, files)


def check_pushable(model: RetrievalPreTrainedModel, **destination: Any) -> None:
    """Raise now what a push would raise after training. The `destination` is as for `open_branch`."""
    target = open_branch(**destination)
    previous = target.manifest()
    _check_loses_no_edit(model.provenance, target, previous)
    written = [*shipped_files(), *TOKENIZER_FILES]
    check_only_ours(target.name, target.files, previous, written, lambda name: name.startswith("tokenizer"))


def push(
    contents: TorchContents,
    target: Branch,
    message: str | None,
    description: str | None,
    create_pr: bool,
    parent_commit: str | None,
) -> CommitInfo:
    contents = replace(contents, history=(), repo_id=target.repo_id)  # the history holds removed texts
    previous = target.manifest()
    if parent_commit is not None and not target.commit.startswith(parent_commit):
        raise _conflict(target)
    if parent_commit is None and not create_pr:
        _check_loses_no_edit(contents.provenance, target, previous)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with write_errors(folder):
            manifest = with_card(stage(contents, folder), folder, _card(contents, target))
            manifest.write(folder)
        written = sorted(os.listdir(folder))

        def is_same(name: str) -> bool:
            # A tokenizer is often pushed before its model. Nothing larger is worth the download.
            return name.startswith("tokenizer") and filecmp.cmp(target.download(name), folder / name, shallow=False)

        check_only_ours(target.name, target.files, previous, written, is_same)
        obsolete = target.files.intersection(previous.files).difference(manifest.files) if previous else ()
        additions = [CommitOperationAdd(name, folder / name) for name in written]
        _announce(contents, target)
        try:
            # Not `upload_folder`, which splits a commit that the Hub rejects.
            commit = target.api.create_commit(
                target.repo_id,
                [*additions, *map(CommitOperationDelete, sorted(obsolete))],
                commit_message=message or "Upload the classifier with its memory",
                commit_description=description,
                revision=target.branch,
                create_pr=create_pr,
                parent_commit=target.commit,
            )
        except HfHubHTTPError as error:
            if error.response.status_code == 412:
                raise _conflict(replace(target, commit="COMMIT")) from error
            raise
    if not create_pr:
        contents.provenance.visit((target.repo_id, target.branch), manifest, contents.stamp)
    return commit


def _check_loses_no_edit(provenance: Provenance, target: Branch, found: Manifest | None) -> None:
    if found is None or (provenance.descends_from(found) and found.versions):
        return
    has_parted = found.origin == provenance.origin and not provenance.descends_from(found)
    if has_parted or provenance.has_changed((target.repo_id, target.branch), found):
        raise _conflict(target)


def _conflict(target: Branch) -> UsageError:
    return UsageError(
        f"{target.repo_id} has changed since this model was loaded from it or pushed to it, and pushing would undo "
        "that change. Load it again and repeat your edit, or push with create_pr=True. To replace it anyway, give its "
        f"latest commit as parent_commit (--parent-commit {target.commit})."
    )


def _card(contents: TorchContents, target: Branch) -> str | None:
    """Return the card that the user edited in the model's folder, or else a new one, unless the Hub's was edited."""
    for place, manifest in reversed(contents.provenance.places.items()):
        if isinstance(place, Path) and CARD in manifest.files and (place / CARD).is_file():
            local = read_card(place / CARD)
            if not is_generated(local):
                return local
    return contents.card(target.repo_id, read_card(target.download(CARD)) if CARD in target.files else None)


def _announce(contents: TorchContents, target: Branch) -> None:
    place = f"the {'private' if target.private else 'PUBLIC'} repository {target.repo_id}"
    if not contents.include_texts:
        logger.warning("Uploading to %s without texts. Any that an earlier push held stay in its history.", place)
        return
    texts = sum(example.text is not None for example in contents.memory.own_examples)
    corpus = " and the corpus" if contents.model._parts.corpus else ""
    logger.warning(
        f"Uploading to {place}. The model holds your own text: {texts} memory examples{corpus}, readable by anyone "
        "with access. include_texts=False (--no-texts) leaves the texts out."
    )
