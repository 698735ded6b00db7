import os
import stat
import sys

import pytest

from hf_retrieval_cls.storage.files import atomic_file


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes and links")
def test_modes_and_links(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    umask = os.umask(0o027)
    try:
        with atomic_file(target) as file:
            file.write(b"old")
        assert stat.S_IMODE(target.stat().st_mode) == 0o640
        target.chmod(0o664)
        link.symlink_to(target)
        with atomic_file(link) as file:
            file.write(b"new")
    finally:
        os.umask(umask)
    assert link.is_symlink() and target.read_bytes() == b"new" and stat.S_IMODE(target.stat().st_mode) == 0o664


def test_two_writers_do_not_share_a_part_file(tmp_path):
    with atomic_file(tmp_path / "a") as last, atomic_file(tmp_path / "a") as first:
        last.write(b"last")
        first.write(b"first")
    assert (tmp_path / "a").read_bytes() == b"last"


def test_a_full_disk_leaves_the_old_file_alone(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    (tmp_path / "a").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"), atomic_file(tmp_path / "a") as file:
        file.write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
