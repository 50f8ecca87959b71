"""A running daemon, as an HTTP client sees it."""

import json

import httpx
from support import cli_json, run

from swarmd.daemon import tokens


class Served:
    def __init__(self, swarm, *options, env=None):
        self.swarm = swarm
        started = cli_json(swarm.hub, "start", "--port=0", *options, env=env)
        self.pid, self.port, self.url = started["pid"], started["port"], started["url"]
        self.token, self.member_token = tokens.read(swarm.hub / "swarmd")
        self.anyone = self.client()
        self.operator = self.client(self.token)

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def get(self, path, status=200, **parameters):
        return _json(self.anyone.get(path, params=parameters), status)

    def post(self, path, status=200, /, **body):
        return _json(self.operator.post(path, json=body), status)

    def send(self, path, status=200, /, **body):
        """With no token."""
        return _json(self.anyone.post(path, json=body), status)

    def sign(self, member, payload):
        key = self.swarm.keys / member
        return run("ssh-keygen", "-Y", "sign", "-n", "git", "-f", key, stdin=payload).stdout


def _json(response, status):
    assert response.status_code == status, response.text
    return response.json()


def server_sent(response):
    """Each event's kind, id and data."""
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and "event" in fields:
            yield fields["event"], int(fields["id"]), json.loads(fields["data"])
            fields = {}
