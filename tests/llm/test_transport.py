import asyncio
import ssl
import subprocess
import sys
import threading

import pytest
import trustme
from langchain_core.messages import HumanMessage

from signoff.errors import LLMInvocationError
from signoff.testing import Endpoint
from tests.llm.support import WAYS, ask, model_of


def echo(messages):
    return messages[-1].text


def test_every_way_and_every_model_share_one_connection():
    with Endpoint(echo) as endpoint:
        for way in WAYS:
            ask(model_of(endpoint.config()), way=way)
    assert endpoint.connections <= 2  # a stream's last bytes may come too late to keep it


def test_a_sync_call_works_inside_a_running_loop():
    async def notebook(model):
        return ask(model, "Inside").text

    with Endpoint(echo) as endpoint:
        assert asyncio.run(notebook(model_of(endpoint.config()))) == "Inside"


def test_300_calls_are_in_flight_at_once():
    everyone = threading.Barrier(300, timeout=60)

    async def calls(model):
        return await asyncio.gather(*(model.acall([HumanMessage(str(n))], message_id="m") for n in range(300)))

    with Endpoint(lambda messages: (everyone.wait(), echo(messages))[1]) as endpoint:
        replies = asyncio.run(calls(model_of(endpoint.config())))
    assert [reply.text for reply in replies] == [str(n) for n in range(300)]


def test_proxy_variables_are_obeyed(monkeypatch):
    with Endpoint(["Through the proxy."]) as proxy, Endpoint(["Direct."]) as target:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert ask(model_of(target.config())).text == "Through the proxy."
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert ask(model_of(target.config())).text == "Direct."


def test_certificates_are_checked(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Endpoint(["Secure."], tls=context) as endpoint:
        with pytest.raises(LLMInvocationError, match="CERTIFICATE_VERIFY_FAILED"):
            ask(model_of(endpoint.config()))
        assert endpoint.requests == []
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert ask(model_of(endpoint.config())).text == "Secure."


def run(code, url):
    start = "import os, sys\nfrom tests.llm.support import *\nfrom signoff.llm.levels import LLMConfig\n"
    start += f"model = model_of(LLMConfig({url!r}, 'key', 'm'))\n"
    done = subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


FORK = """
print(ask(model, "parent").text, flush=True)
if os.fork() == 0:
    print(ask(model, "child").text)
    sys.exit()
os.wait()
print(ask(model, "again").text, "openai" in sys.modules, "genai_prices" in sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork")
def test_a_forked_child_leaves_its_parents_connection_alone_and_both_exit_quietly():
    with Endpoint(echo) as endpoint:
        printed = run("import warnings; warnings.simplefilter('ignore', DeprecationWarning)" + FORK, endpoint.url)
    assert printed == ["parent", "child", "again", "False", "False"]
    assert endpoint.connections == 2


def test_the_first_async_call_blocks_no_loop():
    pytest.importorskip("blockbuster")
    code = """
from blockbuster import blockbuster_ctx
with blockbuster_ctx() as buster:
    buster.functions["threading.Lock.acquire"].deactivate()  # as Studio's server does
    print(ask(model, "one", "acall").text, ask(model, "two", "astream").text)
"""
    with Endpoint(echo) as endpoint:
        assert run(code, endpoint.url) == ["one", "two"]
