"""The one rule for secrets."""

import base64
import json
import logging
import random
import time

import pytest
from hypothesis import given, settings, strategies as st

from signoff import InvalidInputError, events
from signoff.logs import get_logger
from signoff.secrets import USUAL, Secrets, hide_url, hide_url_passwords, is_secret_name
from tests.urls import ORDINARY_URLS, URLS_WITH_PASSWORDS

SECRET = """password passwd PASSWORD_HASH hashed_password passwordHash password_digest password_hashed password2 token
reset_token sessionToken developer_token clientSecret aws_secret_access_key api_key_hash APIKey apikey X-Api-Key
private_key_pem token_sha256 otp_secret credentials Authorization recovery_codes db_pass"""
PLAIN = """input_tokens token_count tokens max_tokens cost_per_token nextPageToken NextToken token_type token_id key
idempotency_key public_key client_key password_changed_at has_password isSecret secretary boarding_pass pin hash
prior_authorization content_hash"""


def test_names():
    assert [name for name in SECRET.split() if not is_secret_name(name)] == []
    assert [name for name in PLAIN.split() if is_secret_name(name)] == []


def test_a_gates_own_columns():
    secrets = Secrets(["public.Users.PIN", "*.iban"])
    assert secrets.has_column("users", "pin") and secrets.has_column("bank.accounts", "IBAN")
    assert not secrets.has_column("maps", "pin")
    assert secrets.hide_json('{"pin": 1234}') == '{"pin": "***"}'
    assert secrets.hide_json('{"pin_2": 1234}') == '{"pin_2": "***"}'
    assert Secrets(["t.密码"]).hide_json(json.dumps({"密码": "a"})) == json.dumps({"密码": "***"})


@pytest.mark.parametrize("columns", ["users.pin", ["pin"], [7], None, ["users."]])
def test_badly_written_columns_are_refused(columns):
    with pytest.raises(InvalidInputError, match=r"table\.column"):
        Secrets(columns)


@pytest.mark.parametrize("table", ["llm_api_config", "signoff_llm_api_config"])
def test_a_levels_key_and_options(table):
    assert USUAL.has_column(table, "api_key") and USUAL.has_column(table, "options")
    assert not USUAL.has_column("products", "options")


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ('{"n": 129.00,  "token" : "a\\"b"}', '{"n": 129.00,  "token" : "***"}'),
        ('[{"credentials": {"a": ["}"]}, "b": 1e400}]', '[{"credentials": "***", "b": 1e400}]'),
        ('{"doc": "{\\"apiKey\\": \\"a\\"}"}', '{"doc": "{\\"apiKey\\": \\"***\\"}"}'),
        ('{"password": "cut sho', '{"password": "***"'),
        ('{"token": null, "secret": false, "a": "token"}', None),
        ('Set "token": "abc" in the file', None),
    ],
)
def test_json_keeps_all_but_its_secrets(text, hidden):
    assert USUAL.hide_json(text) == (hidden or text)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text('a"\\:{[ é', max_size=4),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(st.sampled_from(["token", "apiKey", "a", 'b"', "é"]), inner, max_size=3)
            | inner.map(json.dumps)
        ),
        max_leaves=8,
    )
)
def test_masking_the_text_of_json_is_masking_its_value(value):
    assert json.loads(USUAL.hide_json(json.dumps({"a": value}))) == USUAL.hide_value({"a": value})


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("User(id=1, passwordHash='a b', n=2)", "User(id=1, passwordHash='***', n=2)"),
        ("{'session_token': 'it\\'s', 'input_tokens': 5}", "{'session_token': '***', 'input_tokens': 5}"),
        ("sent Authorization: Basic YTpi today", "sent Authorization: *** today"),
        ("postgresql://app:p@ss@db/shop", "postgresql://app:***@db/shop"),
        ("DETAIL:  Key (a, token)=(1, x)\ny) already exists.", "DETAIL:  Key (a, token)=(***) already exists."),
        ("no such column\nLINE 1: VALUES ('x')\n        ^\nHINT:  Look.", "no such column\nHINT:  Look."),
        ("null value DETAIL: Failing row contains (1, x).", "null value"),
        ("DETAIL:  Key (email)=(a@example.com) already exists.", None),
        ("Wrong password: try again, token_count=7", None),
    ],
)
def test_text(text, hidden):
    assert USUAL.hide_text(text) == (hidden or text) == USUAL.hide_text(hidden or text)


@pytest.mark.parametrize(("url", "password"), URLS_WITH_PASSWORDS)
def test_password_of_a_url(url, password):
    for hide in (hide_url_passwords, USUAL.hide_text):
        assert hide(f"See {url.format(password)} or mei@example.com") == f"See {url.format('***')} or mei@example.com"
    assert hide_url_passwords(json.dumps([url.format(password), "a@b"])) == json.dumps([url.format("***"), "a@b"])
    assert password[-4:] not in hide_url(url.format(password))


@pytest.mark.parametrize("text", ORDINARY_URLS)
def test_url_without_a_password(text):
    assert hide_url_passwords(text) == text


@pytest.mark.parametrize("rest", ["db?user=", "db.example.com,5000,", "db。退款5000元。"])
def test_password_does_not_reach_to_a_mail_address_after_the_host(rest):
    assert hide_url_passwords(f"mysql://app:hush@{rest}mei@example.com") == f"mysql://app:***@{rest}mei@example.com"


def test_generated_passwords_are_masked_whole():
    chance = random.Random(1)
    for size in [12, 16, 24, 32] * 2_000:
        url = f"postgresql://app:{base64.b64encode(chance.randbytes(size)).decode()}@db/shop"
        assert hide_url_passwords(url) == "postgresql://app:***@db/shop", url


@pytest.mark.parametrize(
    "piece", ["://a:", "://a:b/", r":\/\/a:b", "://a:1/A", "://a:b c", "a/", "a'", "a ", ":\\", "1,"]
)
def test_search_for_passwords_takes_linear_time(piece):
    started = time.process_time()
    hide_url_passwords(f"x://a:{piece * 100_000}\n@")
    assert time.process_time() - started < 2


def test_the_working_directory_is_no_password(monkeypatch):
    monkeypatch.setenv("PWD", "/srv/the-shop")
    assert USUAL.hide_text("No /srv/the-shop/a.csv") == "No /srv/the-shop/a.csv"


def test_log_records_and_their_tracebacks(caplog):
    log, value = get_logger("signoff.worker"), "made-up"
    for error in (ValueError(f"api_key={value}"), ValueError("plain")):
        log.warning("Failed: %s", error, exc_info=error)
    assert value not in caplog.text and "ValueError: api_key=***" in caplog.text
    assert [bool(record.exc_info) for record in caplog.records if record.levelno == logging.WARNING] == [False, True]


def test_a_runs_error():
    event = events.RunError(thread_id="t", run_id="r", at=0, error="clientSecret=made-up", error_type="ValueError")
    assert event.error == "clientSecret=***"
