import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyinfra_ort_gpu.support.text import decode, decode_stream, printable, read_text, redact

TEXT = "numpy==2.2  # für die GPU 😀\npillow\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_way_to_save_a_file_reads_alike(tmp_path, encoding, newline, mark):
    (tmp_path / "file").write_bytes((mark + TEXT.replace("\n", newline)).encode(encoding))
    assert read_text(tmp_path / "file") == TEXT


def test_characters_and_line_ends_split_between_reads():
    class Trickle(io.BytesIO):
        def read1(self, size):
            return self.read(3)

    data = (TEXT * 200).replace("\n", "\r\n").encode("utf-16-le")
    assert "".join(decode_stream(Trickle(data))) == TEXT * 200


def test_invalid_bytes_and_a_truncated_logs_zeros_are_still_utf8():
    assert decode(b"caf\xe9\n") == "caf\ufffd\n"
    assert decode(b"\0" * 5001 + b"error").endswith("\0error")
    assert decode(b"") == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:secret@host/a", "https://host/a"),
        ("`git+ssh://token@host/a@v1`", "`git+ssh://host/a@v1`"),
        ("http://me:p@ss@host:8080/a", "http://host:8080/a"),
        ("http://me:p/s#s@host/a", "http://host/a"),
        ("http://me@corp.example:p/ss@host/a", "http://host/a"),
        ("http://me:secret@[::1]:80/", "http://[::1]:80/"),
        ("(https://host/a?sig=x%2F&se=1#sha256=ab)", "(https://host/a?sig=***&se=***#sha256=ab)"),
        ("http://a:b@one/ and http://c:d@two/", "http://one/ and http://two/"),
        ("http://a:b@one/,http://c:d@two/", "http://one/,http://two/"),
        ('["http://a:b@one/","http://c:d@two/"]', '["http://one/","http://two/"]'),
    ],
)
def test_redact_removes_credentials(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "text", ["git+https://host:8443/repo@v1", "file:///srv/a@b.whl", "root@gpu-1: x?y=1"]
)
def test_redact_keeps_the_rest(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b[1;31mT4\x1b[0m\x1b(B", "T4"),
        ("\x1b]0;title\x07T4", "T4"),
        ("\x1b]8;;https://host/\x1b\\T4\x1b]8;;\x1b\\", "T4"),
        ("T\r\x08\x00\x9b\u202e\udc804", "T4"),
        ("größe\t1\n", "größe\t1\n"),
    ],
)
def test_printable(text, expected):
    assert printable(text) == expected


@given(st.binary())
def test_any_bytes_become_text_that_is_safe_to_print(data):
    text = printable(decode(data))
    assert all(byte >= 32 or byte in b"\t\n" for byte in text.encode())
