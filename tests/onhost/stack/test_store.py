"""The prefix's store of `ort_files`."""

import hashlib
import io
import os

from pyinfra_ort_gpu.onhost.stack.store import Store


def test_a_listing_that_a_killed_run_half_wrote_is_ignored_and_then_deleted(tmp_path):
    store = Store(str(tmp_path))
    store.save_listing("a" * 64, "[]")
    key = (hashlib.sha256(b"weights").hexdigest(), 0o444)
    store.copy_in(key, io.BytesIO(b"weights"))
    (tmp_path / ".ort-gpu/store" / f"{'b' * 64}.1989.partial").write_text("[")
    again = Store(str(tmp_path))
    assert list(again.paths) == [key]
    again.keep_only(set())
    assert os.listdir(again.folder) == []
