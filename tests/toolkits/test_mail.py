import email.policy
import ipaddress
import smtplib
import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from signoff.errors import InvalidInputError, OutcomeUnknownError
from signoff.toolkits import mail
from signoff.toolkits.mail import configure_email_service, send_email
from signoff.tools.arguments import InvalidArguments
from signoff.tools.context import ToolContext

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    made = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    path, pem = tmp_path_factory.mktemp("tls") / "server.pem", serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(made.public_bytes(pem) + private)
    return path


class Inbox:
    def __init__(self):
        self.messages, self.logins, self.hang_up = [], [], False

    def login(self, server, session, envelope, mechanism, credentials):
        self.logins.append(credentials.password)
        return AuthResult(success=credentials.password == b"made-up", handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        if self.hang_up:
            server.transport.abort()
        return "250 OK"


@pytest.fixture
def serve(certificate, monkeypatch):
    monkeypatch.setattr(mail, "_service", None)
    monkeypatch.setenv("MAIL_PASSWORD", "made-up")
    running = []

    def start(security="tls", password="env:MAIL_PASSWORD", trusted=True):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        inbox = Inbox()
        contexts = {"tls": {"ssl_context": tls}, "starttls": {"tls_context": tls}, "none": {}}[security]
        options = {"authenticator": inbox.login, "auth_require_tls": False, "ready_timeout": 30, **contexts}
        running.append(Controller(inbox, "127.0.0.1", port, server_hostname="test", **options))
        running[-1].start()
        settings = {"port": port, "starttls": security != "tls", "ca_file": certificate if trusted else None}
        configure_email_service("shop@example.com", password, "127.0.0.1", sender_name="小店", **settings)
        return inbox

    yield start
    for controller in running:
        controller.stop()


@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_an_email_arrives_as_written(serve, security, monkeypatch):
    monkeypatch.setitem(email.charset.CHARSETS, "utf-8", (email.charset.QP, email.charset.QP, "utf-8"))  # as Apprise
    inbox, subject = serve(security), "退款已完成 " * 20 + "thanks"
    result = send_email(["mei@example.com", "nobody@example.com"], subject, "你好\n.\nBye")
    [(recipients, message)] = inbox.messages
    assert recipients == result["sent_to"] == ["mei@example.com"] and result["refused"] == ["nobody@example.com"]
    assert (message["Subject"], message["From"]) == (subject, "小店 <shop@example.com>")
    assert message.get_content() == "你好\n.\nBye"


@pytest.mark.parametrize(
    ("security", "error"),
    [
        ("tls", ssl.SSLCertVerificationError),
        ("starttls", ssl.SSLCertVerificationError),
        ("none", smtplib.SMTPException),
    ],
)
def test_nothing_goes_to_a_server_without_trusted_tls(serve, security, error):
    inbox = serve(security, trusted=False)
    with pytest.raises(error):
        send_email("mei@example.com", "Hi", "Hello")
    assert not inbox.logins and not inbox.messages


@pytest.mark.parametrize(
    "bad",
    [
        {"subject": "Hi\r\nBcc: other@example.com"},
        {"subject": "Hi\u2028Bcc: other@example.com"},
        {"to": "mei@example.com\nBcc: other@example.com"},
        {"to": "mei@example.com, other@example.com"},
        {"to": []},
    ],
)
def test_text_that_would_add_a_header_is_refused_before_anyone_is_asked(bad):
    with pytest.raises(InvalidArguments):
        send_email.validate({"to": "mei@example.com", "subject": "Hi", "body": ""} | bad)


def test_a_subject_that_looks_encoded_stays_text(serve):
    inbox, subject = serve(), "=?utf-8?q?Hi=0ABcc:_other@example.com?="
    send_email("mei@example.com", subject, "Bcc: other@example.com\n\nHello")
    [(recipients, message)] = inbox.messages
    assert (recipients, message["Subject"], message["Bcc"]) == (["mei@example.com"], subject, None)


def test_a_lost_confirmation_is_an_unknown_outcome_and_a_repeat_keeps_its_id(serve):
    inbox = serve()
    ctx = ToolContext(database=None, thread_id="t", run_id="r", idempotency_key="k")
    inbox.hang_up = True
    with pytest.raises(OutcomeUnknownError):
        send_email("mei@example.com", "Hi", "Hello", ctx)
    inbox.hang_up = False
    assert send_email("mei@example.com", "Hi", "Hello", ctx)["message_id"] == inbox.messages[0][1]["Message-ID"].strip()


def test_a_missing_account_and_a_wrong_password_are_plain_failures(serve):
    with pytest.raises(InvalidInputError, match="configure_email_service"):
        send_email("mei@example.com", "Hi", "Hello")
    serve(password="wrong")
    with pytest.raises(smtplib.SMTPAuthenticationError):
        send_email("mei@example.com", "Hi", "Hello")
