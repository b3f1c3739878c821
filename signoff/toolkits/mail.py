"""Sending email over SMTP, always inside verified TLS."""

import hashlib
import os
import re
import smtplib
import ssl
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.charset import BASE64, Charset
from email.header import Header
from email.mime.text import MIMEText
from email.utils import formataddr, formatdate
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from signoff.errors import InvalidInputError, OutcomeUnknownError
from signoff.tools.context import ToolContext
from signoff.tools.definition import ready_made

_SECONDS = 30
# Stricter than RFC 5322, whose quotes, comments and routes could hide a second recipient in one address.
_ADDRESS = re.compile(r"[\w+'=&-]+(\.[\w+'=&-]+)*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class _Service:
    sender: str
    sender_name: str
    server: str
    port: int
    starttls: bool
    username: str
    password: str | None = field(repr=False)
    tls: ssl.SSLContext


_service: _Service | None = None


def configure_email_service(
    sender: str,
    password: str | None,
    server: str,
    *,
    port: int = 465,
    starttls: bool | None = None,
    username: str | None = None,
    sender_name: str = "",
    ca_file: str | os.PathLike[str] | None = None,
) -> None:
    """Set the account that `send_email` uses in this process.

    A password written `env:NAME` is read from the environment, and `None` skips the login. `starttls` is the default
    on ports 25 and 587. `ca_file` holds the certificates to trust in place of the system's.
    """
    global _service
    if password is not None and password.startswith("env:"):
        variable = password.removeprefix("env:")
        if not (password := os.environ.get(variable)):
            raise InvalidInputError(f"The environment variable {variable} is not set.", hint="Put the password in it.")
    if password is not None and not password.isascii():
        raise InvalidInputError("An SMTP password must be ASCII.", hint="Use the provider's authorization code.")
    if not re.fullmatch(r"[\w.-]+", server) or type(port) is not int or not 0 < port < 65536:
        raise InvalidInputError("The server must be a host name, and the port a number: 'smtp.example.com', port=465.")
    try:
        tls = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InvalidInputError(f"Cannot read certificates from {ca_file}: {error}.") from None
    _service = _Service(
        sender=_address(sender),
        sender_name=_one_line(sender_name),
        server=server,
        port=port,
        starttls=port in (25, 587) if starttls is None else starttls,
        username=username or sender,
        password=password,
        tls=tls,
    )


def _address(text: str) -> str:
    if len(text) > 254 or not _ADDRESS.fullmatch(text):
        raise InvalidInputError("Each email address must stand alone, like name@example.com.")
    return text


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f\x85\u2028\u2029]", text):
        raise InvalidInputError("A subject or a name must be one line, with no control characters.")
    return text


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


@ready_made(effect="external", timeout=120)
def send_email(
    to: Annotated[
        list[Annotated[str, AfterValidator(_address)]], Field(min_length=1, max_length=50), BeforeValidator(_as_list)
    ],
    subject: Annotated[str, Field(max_length=500), AfterValidator(_one_line)],
    body: str,
    ctx: ToolContext | None = None,
) -> dict[str, Any]:
    """Send a plain-text email.

    Args:
        to: The recipients' addresses.
    """
    service = _service
    if service is None:
        raise InvalidInputError("No email was sent: there is no account.", hint="Call configure_email_service first.")
    recipients = list(dict.fromkeys(_address(address) for address in _as_list(to)))
    # `Header` encodes the subject as it is. `EmailMessage` would first decode any "=?...?=" in it, line breaks too.
    charset = Charset("utf-8")
    charset.body_encoding = BASE64  # the default is global, and other libraries set one that changes line ends
    message = MIMEText(body, "plain", charset)  # type: ignore[arg-type]
    message["Subject"] = Header(_one_line(subject), "utf-8", header_name="Subject").encode()
    message["From"] = formataddr((service.sender_name, service.sender))
    message["To"] = ", ".join(recipients)
    message["Date"] = formatdate(usegmt=True)
    # A retry of the same call has the same Message-ID, which mail services use to drop duplicates.
    unique = hashlib.sha256(ctx.idempotency_key.encode()).hexdigest()[:32] if ctx else uuid.uuid4().hex
    message["Message-ID"] = f"<{unique}@{service.sender.partition('@')[2]}>"
    refused = _deliver(service, message, recipients)
    result = {"sent_to": [name for name in recipients if name not in refused], "message_id": message["Message-ID"]}
    return result | {"refused": list(refused)} if refused else result


def _deliver(service: _Service, message: MIMEText, recipients: list[str]) -> dict[str, Any]:
    smtp: smtplib.SMTP
    if service.starttls:
        smtp = smtplib.SMTP(service.server, service.port, timeout=_SECONDS)
    else:
        smtp = smtplib.SMTP_SSL(service.server, service.port, timeout=_SECONDS, context=service.tls)
    with closing(smtp):
        if service.starttls:
            smtp.starttls(context=service.tls)
        if service.password is not None:
            smtp.login(service.username, service.password)
        try:
            refused = smtp.send_message(message, service.sender, recipients)
        except (smtplib.SMTPResponseException, smtplib.SMTPRecipientsRefused):
            raise
        except OSError as error:
            raise OutcomeUnknownError(
                f"The mail server did not confirm the email, which may have gone: {error}"
            ) from error
        with suppress(OSError):  # the message was accepted, so a failed QUIT does not matter
            smtp.quit()
    return refused
