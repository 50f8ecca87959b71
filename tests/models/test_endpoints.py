import json
import math
import stat
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import cli, cli_json
from tiny_models import quiet

from swarmd.models import endpoint_client, endpoints, outside
from swarmd.models.jobs import DecisionJob, Endpoint, EvaluationJob, Subject
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Scoring, Task, Turn

KEY = "sk-very-secret"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], request))
        status, body = self.server.answer(request)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        with suppress(ConnectionError):  # The client may have given up.
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


def saying(text, tokens=None, finish="stop"):
    choice = {"message": {"content": text}, "finish_reason": finish}
    return 200, {"choices": [choice | {"logprobs": tokens and {"content": tokens}}]}


def token(text, chances=None):
    listed = [{"token": t, "logprob": math.log(p)} for t, p in (chances or {text: 1}).items()]
    return {"token": text, "logprob": 0, "top_logprobs": listed}


def refusing(status, message):
    return status, {"error": {"message": message}}


@pytest.fixture(autouse=True)
def own_configuration(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(endpoint_client, "_RETRY_WAITS_S", (0, 0))


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}/v1", []
        server.answer = lambda request: saying(request["messages"][-1]["content"])
        endpoints.connect(server.url, KEY)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def agent(server, scorer):
    return Subject(Endpoint(server.url, "m"), "Rules", Scoring(scorer), ["feat", "fix", "test"])


def evaluate(server, *tasks, scorer="exact"):
    job = EvaluationJob(agent(server, scorer), [*tasks] or [Task("a", "a")])
    return outside.evaluate(job, quiet)


def test_tasks_go_out_together_with_their_history_and_the_key(server):
    echo, together = server.answer, threading.Barrier(4, timeout=30)
    server.answer = lambda request: (together.wait(), echo(request))[1]
    history = (Turn("user", "a"), Turn("assistant", "b"))
    result = evaluate(server, *(Task(text, "7", history) for text in "7877"), scorer="numeric")
    assert (result.correct, result.entropy) == ([True, False, True, True], None)
    path, key, request = server.seen[0]
    assert (path, key, request["temperature"]) == ("/v1/chat/completions", f"Bearer {KEY}", 0)
    assert [m["role"] for m in request["messages"]] == ["system", "user", "assistant", "user"]


def test_a_choice_is_constrained_and_weighed(server):
    tokens = [
        token('{"choice":'),
        token(' "'),
        token("f", {"f": 0.4, "test": 0.1, "Sure": 0.5}),
        token("ix", {"ix": 0.75, "eat": 0.25}),
        token('"}'),
    ]
    chosen = saying('{"choice": "fix"}', tokens)
    server.answer = lambda request: chosen if "response_format" in request else saying("A bug.")
    result = evaluate(server, Task("a", "fix"), scorer="choice")
    assert result.correct == [True]
    assert result.entropy == pytest.approx(-sum(p * math.log(p, 3) for p in (0.6, 0.2, 0.2)))
    decision = outside.decide(DecisionJob(agent(server, "choice"), "a"))
    assert (decision.choice, decision.reason) == ("fix", "A bug.")
    assert decision.confidence == pytest.approx(0.6)
    evaluated, decided, _ = (request for *_, request in server.seen)
    assert evaluated == decided
    schema = decided["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["choice"]["enum"] == ["feat", "fix", "test"]


def test_an_answer_outside_the_constraint_is_wrong_and_no_decision(server):
    assert evaluate(server, Task("fix", "fix"), scorer="choice").correct == [False]
    with pytest.raises(ModelError, match="one of the choices"):
        outside.decide(DecisionJob(agent(server, "choice"), "fix"))


def test_a_task_past_the_context_is_overlong(server):
    overflow = refusing(400, "request (9000 tokens) exceeds the available context size")
    server.answer = lambda r: overflow if r["messages"][-1]["content"] == "long" else saying("a")
    result = evaluate(server, Task("long", "a"), Task("a", "a"))
    assert (result.correct, result.overlong) == ([False, True], [0])
    with pytest.raises(ModelError, match="does not fit"):
        outside.decide(DecisionJob(agent(server, "choice"), "long"))


def test_it_waits_out_a_busy_server_and_adapts_to_a_reasoning_model(server):
    replies = [
        refusing(429, "slow down"),
        refusing(503, "loading"),
        refusing(400, "Unsupported parameter: 'max_tokens'"),
        refusing(400, "'logprobs' is not supported"),
        saying("", finish="length"),
        saying("a"),
    ]
    server.answer = lambda _: replies.pop(0)
    assert evaluate(server).correct == [True]
    last = server.seen[-1][2]
    assert last["max_completion_tokens"] > 1000 and not {"max_tokens", "logprobs"} & set(last)


@pytest.mark.parametrize(
    ("reply", "cause", "requests"),
    [
        (refusing(401, f"{KEY[:9]}*** is wrong"), "give a valid key", 1),
        (refusing(404, f"no such model for {KEY}"), "no such model", 1),
        (refusing(500, "broken"), "on every try", 3),
        (refusing(302, ""), "redirects are not followed", 1),
        ((200, {"choices": []}), "not answer with a chat completion", 1),
        (saying("a" * 2000), "sent over", 1),
    ],
)
def test_a_failure_is_an_error_without_the_key(server, monkeypatch, reply, cause, requests):
    monkeypatch.setattr(endpoint_client, "MAX_RESPONSE_BYTES", 1000)
    server.answer = lambda _: reply
    with pytest.raises(ModelError, match=cause) as raised:
        evaluate(server)
    assert KEY[:9] not in str(raised.value) and len(server.seen) == requests


def test_a_silent_server_times_out(server, monkeypatch):
    monkeypatch.setattr(endpoint_client, "TIMEOUT_S", 0.1)
    given_up = threading.Event()
    server.answer = lambda _: (given_up.wait(30), saying("a"))[1]
    with pytest.raises(ModelError, match="timed out"):
        evaluate(server)
    given_up.set()


def test_only_a_connected_url_is_contacted(server, tmp_path):
    cli(tmp_path, "model", "disconnect", server.url)
    with pytest.raises(ModelError, match="swarmd model connect"):
        evaluate(server)
    assert not server.seen and not endpoints.is_connected(server.url)

    said = cli(tmp_path, "model", "connect", f"{server.url}/", stdin="other-key\r\n").stdout
    evaluate(server)
    assert server.seen[0][1] == "Bearer other-key" and "other-key" not in said
    assert [stat.S_IMODE(path.stat().st_mode) for path in endpoints.folder().iterdir()] == [0o600]
    cli(tmp_path, "model", "connect", server.url, "--key-env=K", env={"K": KEY})
    assert endpoints.key_for(server.url) == KEY
    assert cli_json(tmp_path, "model", "endpoints") == [{"url": server.url, "has_key": True}]
    mistaken = cli(tmp_path, "model", "connect", server.url, f"--key-env={KEY}", status=2)
    assert KEY not in mistaken.stderr
