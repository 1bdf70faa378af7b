"""A secret that a run knows is hidden, whatever it holds and however it is escaped."""

import json
import shlex
from urllib.parse import quote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.support.once import Memo
from pyinfra_ort_gpu.support.secrets import learn, redact
from pyinfra_ort_gpu.support.text import read_text, shown, without_secrets

ODD = st.text(" <>\"'`\\@:/?#%&=,;()[]{}|$!*\t\n\x1bé😀a1", min_size=1, max_size=6)


@given(ODD)
@example("@a<")
@example("/@")
@example("://")
@example("\\" * 60)
def test_no_part_of_a_password_is_shown(odd):
    password = f"Left{odd}Right"
    url = f"https://me:{password}@index.example/simple"
    with Memo().active():
        learn({"ort_stacks": {"web": {"ort_index_url": url}}})
        encoded = url.replace(password, quote(password, safe=""))
        for text in (url, encoded, repr(url), json.dumps(url), shlex.quote(url), password):
            for said in (shown(f"GET {text} failed"), *without_secrets([text])):
                assert "Left" not in said
                assert "Right" not in said
        assert "Right" not in shown(redact(url))
        assert shown(f"GET {url} failed") == "GET https://index.example/simple failed"


@pytest.mark.parametrize("key", ["ort_index_url", "ort_proxy", "ort_repo_url", "ort_keep"])
@pytest.mark.parametrize("scheme", ["https://", "https:/", ""])
def test_a_refused_setting_does_not_quote_its_password(key, scheme):
    with pytest.raises(FindingError) as caught:
        parse_settings({key: f"{scheme}me:open sesame<@index.example/simple"})
    (finding,) = caught.value.findings
    assert "index.example" in finding.message
    assert "sesame" not in shown(finding.message + finding.remedy)


def test_secrets_are_learnt_from_files_names_and_queries(tmp_path):
    (tmp_path / "requirements.txt").write_text('numpy\n-i https://me:in"file@index.example/\n')
    read_text(tmp_path / "requirements.txt")
    learn({"_sudo_password": "by name", "ort_wheel": "https://a.example/a.whl?sig=in<query"})
    assert shown('in"file, by name') == "***, ***"
    assert (
        shown(redact("https://a.example/a.whl?sig=in<query")) == "https://a.example/a.whl?sig=***"
    )


def test_a_password_that_was_split_at_a_space_is_hidden_in_its_pieces():
    learn("-i https://me:open #sesame@index.example/")
    assert shown("https://me:open, #sesame@index.example/") == "https://***, index.example/"


def test_what_is_no_secret_stays():
    text = "git+https://git.example:8443/ort@v1 on ubuntu 24.04"
    learn({"ssh_password": "ubuntu", "ort_build_source": text.split()[0]})
    assert shown(text) == text


def test_another_run_knows_nothing_of_this_ones_secrets():
    learn({"ssh_password": "by name"})
    with Memo().active():
        assert shown("by name") == "by name"


def test_the_recorded_address_of_a_wheel_has_no_login():
    ending = f"a.example/a.whl#sha256={'0' * 64}"
    (stack,) = parse_settings({"ort_wheel": f'https://me:a<b"c@{ending}'}).stacks
    assert redact(stack.wheel) == f"https://{ending}"
