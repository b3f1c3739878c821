"""What a secret is, and how to hide one in a row, in JSON, in an error's text or in settings.

A secret is known by its name. The name is split into words, however it is spelt, and words that only say in what form
the value is kept are dropped from its end. What is left must end in one of the usual names. So `passwordHash` and
`AWS_SECRET_ACCESS_KEY` are secrets, while `password_changed_at`, `token_count` and `input_tokens` are about one, or
about something else, and stay readable.
"""

import functools
import json
import os
import re
from collections.abc import Callable, Iterable
from string import digits
from typing import Any

from signoff.errors import InvalidInputError

MASK = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_FORMS = (
    "hash|hashed|digest|salt|encrypted|enc|crypt|ciphertext|plain|plaintext|raw|value|text|json|pem|hex|base|b|sha|md"
    "|bcrypt|confirm|confirmation|old|new|v"
)
_KEYS = "api|access|app|auth|encryption|hmac|master|private|secret|session|signing|ssh"
_SECRET_NAME = re.compile(
    rf"(passwords?|passwd|passphrase|passcode|pwd|secrets?|credentials?|jwt|token|({_KEYS})keys?"
    r"|(access|api|auth|refresh|session)tokens|(recovery|backup)codes?|(auth|session|set)cookie"
    rf"|^(proxy|http)?authorization|^(db|smtp|user)pass)({_FORMS})*$"
)
_HARMLESS_TOKENS = {
    *("page", "next", "continuation", "pagination", "cursor", "sync"),  # a model hands these back for the next page
    *("per", "first", "max", "eos", "bos", "pad", "stop"),  # a language model's, as in `cost_per_token`
}
_FLAG_WORDS = {"is", "has", "must", "needs", "requires", "require", "use", "uses"}

_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{"\dtfn-])')
_JSON_KEY = re.compile(r'"([^"]*+)"\s*+:')
_JSON_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+"?)(\s*:\s*)?', re.DOTALL)
_SOUND_START = re.compile(r'^"((?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+)')
_JSON_VALUE = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_NOTHING_TO_HIDE = ("null", "true", "false", '""', "[]", "{}")

# SQLAlchemy appends the statement and its parameters to an error, and PostgreSQL the failing row or statement.
_QUOTED_DATA = re.compile(
    r"\s(?:\[SQL: |\[parameters: |DETAIL: +Failing row|QUERY:  |CONTEXT: +SQL |\(Background on this error)(?s:.*)"
    r"|\nLINE \d+: .*(?:\n *\^)?"
)
_KEY_DETAIL = re.compile(r"\b(Key \(([^\n]{1,500}?)\)=\()(?s:.*)")
_BY_SHAPE = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/]+(?=@)|(\b(?i:Bearer) )[\w.~+/=-]{8,}|\bsk-[\w*.-]{4,}")
_NAME_IN_TEXT = re.compile(r"""(?<![\w-])([\w-]++)(=|\\?["'] ?[:=] ?| = (?=["'])|: )""")
_VALUE_IN_TEXT = re.compile(r"""(b?(\\?["']))(?:(?!\2)(?:\\.|.))*+|(?:(?:Basic|Bearer|Token) )?[^\s&'"]+""")

_SLASHES = r"\\*/\\*/"  # JSON may escape them
_WIDE_MARKS = r"\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"  # Chinese and Japanese end a URL with these, not with a space
# It may be a mail address, but not `[::1]`, `git@host:team/repo`, or a host with a query or more text.
_USER = rf"""(?!\[[0-9A-Fa-f]*:|git@)[^\s/:"'?,|<>{_WIDE_MARKS}]*(?<!mailto):"""
_PORT = r"""(?:[0-9]{1,5}|\$?\{\w+\}|\$?PORT)(?:[?#\\"'<>]|\]\(|(?:[,;.:)\]][^@/\s]*)?[/\s])"""
_DOMAIN = r"[\w-]+(?:\.[\w-]+)+"
_WEB_HOST_IN_A_LIST = rf"(?:(?<=http:)|(?<=https:)){_SLASHES}(?:localhost|{_DOMAIN}):[0-9]{{1,5}}[,;|]"
_BASE_64 = r"[A-Za-z0-9+/\\]{12,}"
# Base64 may begin like a port and a path, as in `42/kX9f`. Only on the web do paths hold capitals and then an `@`.
_BEFORE_PASSWORD = (
    rf":(?:(?<!file:)(?!{_WEB_HOST_IN_A_LIST}){_SLASHES}{_USER}(?:(?!{_PORT})|(?={_BASE_64}=+@))"
    rf"|(?<!http:)(?<!https:){_SLASHES}{_USER}(?={_BASE_64}@)(?=[a-z0-9+/\\]*[A-Z]))"
)
# It ends at a quote that closes a string, at an HTML tag, and at the next URL, which keeps the search linear.
_PASSWORD_WORD = rf"""(?:[^\s"'<>@:{_WIDE_MARKS}]|:(?!{_SLASHES})|["'>](?![,;:)\]}}\s])|<(?!/?[A-Za-z]+[\s/>]))+"""
_AFTER_AN_AT = rf"""@(?!{_DOMAIN}[,;|]|[\w.:-]+\?\w+=)[^\s/"'<>{_WIDE_MARKS}]*"""  # unless that is plainly the host
_PASSWORD = (
    rf"(?:{_PASSWORD_WORD}(?:{_AFTER_AN_AT})?|{_AFTER_AN_AT})(?=@)"
    rf"|{_PASSWORD_WORD}(?: {_PASSWORD_WORD}){{1,5}}(?=@[\w.-]+(?::[0-9]|\\*/))"  # not before a mere mail address
)
URL_PASSWORD = re.compile(f"({_BEFORE_PASSWORD})({_PASSWORD})")
"""PostgreSQL runs this too."""

# In prose, `sk-1234` is an article and `Bearer Instruments` a firm, and a quote that stays open must not hide the rest.
_SHAPE_IN_PROSE = re.compile(r"(\b(?i:Bearer) )[\w.~+/=-]{16,}|\bsk-[\w*.-]{16,}", re.ASCII)
_QUOTED_WORD = rf"(?:(?!\2)(?:\\.|[^\s{_WIDE_MARKS}]))++"
_VALUE_IN_PROSE = re.compile(
    rf"""(b?(\\?["'])){_QUOTED_WORD}(?:(?: {_QUOTED_WORD}){{1,5}}(?=\2(?!\w)))?"""
    rf"""|(?:(?:Basic|Bearer|Token) )?[^\s&'"{_WIDE_MARKS}]+"""
)

_NAMING = ("key", "name", "field", "column", "setting", "option", "attribute")
_ENV_REFERENCE = re.compile(r"\s*env:\s*[A-Za-z_]\w*\s*")


@functools.lru_cache(4096)
def is_secret_name(name: str) -> bool:
    """True for a usual name of a secret column, key or parameter."""
    words = [word.lower() for word in _WORD.findall(name[-100:])]
    if not words or words[0] in _FLAG_WORDS:  # `has_password`
        return False
    if len(words) > 1 and words[-1] == "token" and words[-2] in _HARMLESS_TOKENS:
        return False
    return _SECRET_NAME.search("".join(words)) is not None


@functools.lru_cache(4096)
def is_secret_setting(name: str) -> bool:
    """The same for an environment variable or another setting. There `STRIPE_KEY` is a secret, unlike a row's key."""
    return name not in ("PWD", "OLDPWD") and (is_secret_name(name) or name.lower().endswith("key"))


def names_and_values(columns: list[str]) -> tuple[list[str], list[str]]:
    """The columns that may name a value, and those that hold one, as in a row `('stripe_api_key', 'sk_live_1')`."""
    names = [column for column in columns if column.lower().endswith(_NAMING)]
    return names, [column for column in columns if names and column.lower().endswith("value")]


def hide_url_passwords(text: str, mask: Callable[[str], str] = lambda _: MASK) -> str:
    return URL_PASSWORD.sub(lambda found: found[1] + mask(found[2]), text) if "@" in text else text


def is_level_table(table: str) -> bool:
    return table.lower() in ("llm_api_config", "signoff_llm_api_config")


def place_of(table: str, column: str) -> str:
    """A column as `secrets=` lists it. The table's schema is left out, and a dot in the column's name is a space."""
    return f"{table.rpartition('.')[2] or '*'}.{column.replace('.', ' ') or ' '}".lower()


class Secrets:
    """The usual names, and a gate's own secret columns, written `table.column` or `*.column`."""

    def __init__(self, columns: Iterable[str] = ()) -> None:
        listed = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [None]
        if not all(isinstance(name, str) and re.fullmatch(r"[^.]+(\.[^.]+){1,2}", name) for name in listed):
            raise InvalidInputError(f'secrets must be a list like ["table.column"], not {columns!r}.')
        self.columns = tuple(sorted({str(name).lower() for name in listed}))
        self._places = {tuple(name.split(".")[-2:]) for name in self.columns}
        self._names = {column for _, column in self._places}

    def __repr__(self) -> str:
        return f"Secrets({list(self.columns)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secrets) and self.columns == other.columns

    def __hash__(self) -> int:
        return hash(self.columns)

    def has_column(self, table: str, column: str) -> bool:
        table, name = place_of(table, column).split(".")
        if name == "options" and is_level_table(table):
            return True  # a level's options hold its HTTP headers
        return is_secret_name(column) or (table, name) in self._places or ("*", name) in self._places

    def has_key(self, name: str) -> bool:
        """For JSON and text, which do not say what table a value came from: `users.pin` makes every `pin` a secret."""
        lower = name.lower()  # in a result, a column's name that repeats is written `pin_2`
        return is_secret_name(name) or lower in self._names or lower.rstrip(digits).removesuffix("_") in self._names

    def is_named_by(self, cell: Any) -> bool:
        """Whether a cell, in one of the naming columns of `names_and_values`, makes its row's values secret."""
        return isinstance(cell, str) and " " not in cell and self.has_key(cell)

    def hide_json(self, text: str, mask: Callable[[str], str] = lambda _: MASK) -> str:
        """JSON with a mask for the value of each secret key. Text that is no object or array comes back as it is.

        The text is edited, not parsed and written again, so that every other digit and space stays as it was. A string
        that itself holds JSON, as a SQLite column does, is searched too. `mask` is given the JSON of the value.
        """
        if '"' not in text or not _JSON_START.match(text) or not self._may_have_key(text):
            return text
        pieces, done, position = [], 0, 0
        while found := _JSON_STRING.search(text, position):
            position = found.end()
            if found[2] and self.has_key(_unquoted(found[1])):
                start, position = position, _end_of_value(text, position)
                if text[start:position] not in _NOTHING_TO_HIDE:
                    pieces += [text[done:start], f'"{mask(text[start:position])}"']
                    done = position
            elif '\\"' in found[1] and (hidden := self.hide_json(inner := _unquoted(found[1]), mask)) != inner:
                pieces += [text[done : found.start()], json.dumps(hidden)]
                done = found.end(1)
        return "".join([*pieces, text[done:]])

    def hide_value(self, value: Any, mask: str = MASK) -> Any:
        """`hide_json` for JSON that has been parsed."""
        if isinstance(value, dict):
            return {
                key: mask if self.has_key(key) and _is_filled(item) else self.hide_value(item, mask)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.hide_value(item, mask) for item in value]
        return self.hide_json(value, lambda _: mask) if isinstance(value, str) else value

    def hide_text(self, text: str, known: Iterable[str] = ()) -> str:
        """An error or a log line without secrets.

        It loses the statement and rows that a database quotes, the values of secret names, what has the shape of a
        credential, the values of secret environment variables, and the `known` secrets.
        """
        text = _KEY_DETAIL.sub(self._hide_key_detail, _QUOTED_DATA.sub("", text))
        text = hide_url_passwords(_hide_known(text, known))
        return self._hide_named_values(_BY_SHAPE.sub(rf"\1\2{MASK}", text), _VALUE_IN_TEXT)

    def hide_in_prose(self, text: str) -> str:
        """Mask the credentials in a text that a person decides by, where masking too much does harm as well."""
        text = hide_url_passwords(_hide_known(text, ()))
        return self._hide_named_values(_SHAPE_IN_PROSE.sub(rf"\1{MASK}", text), _VALUE_IN_PROSE)

    def in_setting(self, name: str, value: Any) -> bool:
        """Whether a setting is a secret or has one inside, going by names and by the shapes of credentials."""
        if (is_secret_setting(name) or self.has_key(name)) and _is_filled(value):
            return True
        if isinstance(value, dict):
            return any(self.in_setting(str(key), item) for key, item in value.items())
        if isinstance(value, list):
            return any(self.in_setting("", item) for item in value)
        return isinstance(value, str) and self.hide_text(value) != value

    def _may_have_key(self, text: str) -> bool:
        """A quick look at the distinct keys, nested ones too, which spares most JSON the slower search."""
        return any("\\u" in key or self.has_key(key.rstrip("\\")) for key in set(_JSON_KEY.findall(text)))

    def _hide_key_detail(self, found: re.Match[str]) -> str:
        """PostgreSQL's `Key (email, token)=(a@example.com, abc) already exists`."""
        if not any(map(self.has_key, re.findall(r"\w+", found[2]))):
            return found[0]
        ending = re.search(r"\) (already exists|is not present in|is still referenced from)[^\n()]*$", found[0])
        return f"{found[1]}{MASK}{ending[0] if ending else ')'}"

    def _hide_named_values(self, text: str, values: re.Pattern[str]) -> str:
        """Mask `password=abc`, `'password': 'abc'` and `X-Api-Key: abc`, but not `Wrong password: try again`."""
        pieces, done = [], 0
        for found in _NAME_IN_TEXT.finditer(text):
            name, start = found[1], found.start()
            in_url = text[start - 1 : start] in ("?", "&")
            is_secret = self.has_key(name) or name.lower().endswith("signature")
            if start < done or not (is_secret or (in_url and name.lower() in ("key", "appid", "sig"))):
                continue
            if found[2] == ": " and "-" not in name and name != "Authorization":
                continue
            if value := values.match(text, found.end()):
                pieces += [text[done : found.end()], value[1] or "", MASK]
                done = value.end()
        return "".join([*pieces, text[done:]])


USUAL = Secrets()
"""The usual names alone, for where no gate's own columns are at hand."""


def hide_settings(value: Any, name: str = "") -> Any:
    """A level's settings without the key, the headers' values and the URL's query. `env:NAME` is no secret."""
    if isinstance(value, dict):
        return {key: hide_settings(item, "api_key" if name == "headers" else key) for key, item in value.items()}
    if isinstance(value, list):
        return [hide_settings(item, name) for item in value]
    if not isinstance(value, str) or not value or _ENV_REFERENCE.fullmatch(value):
        return value
    return hide_url(value) if name == "base_url" else MASK if is_secret_setting(name) else value


def hide_url(url: str) -> str:
    """A provider's URL without its user and its query, which may hold a key under any name."""
    return re.sub(r"(?s)(?<=\?).+|(?<=//)[^/]*(?=@)", MASK, hide_url_passwords(url))


def url_has_password(url: str) -> bool:
    return re.search(r"://.*(:.*@|password)", url) is not None


def _hide_known(text: str, known: Iterable[str]) -> str:
    """Mask these secrets, and those of the environment."""
    settings = (os.environ.get(name, "") for name in filter(is_secret_setting, os.environ))
    in_environment = [value for value in settings if len(value) >= 8]
    for secret in sorted(filter(None, (*known, *in_environment)), key=len, reverse=True):
        # A local server's key may be "x", which is no reason to garble every word that has one.
        text = text.replace(secret, MASK) if len(secret) >= 8 else re.sub(rf"\b{re.escape(secret)}\b", MASK, text)
    return text


def _is_filled(value: Any) -> bool:
    return not isinstance(value, bool) and value not in (None, "", [], {})


def _unquoted(string: str) -> str:
    try:
        return str(_JSON_VALUE.decode(string)) if "\\" in string else string[1:-1]
    except ValueError:  # it is broken or cut short, and what comes before that may still hold a secret
        return str(_JSON_VALUE.decode(f'"{"".join(_SOUND_START.findall(string)[:1])}"'))


def _end_of_value(text: str, start: int) -> int:
    try:
        return _JSON_VALUE.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return len(text)  # the JSON is broken or cut short, so any of the rest may be the secret
