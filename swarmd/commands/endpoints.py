"""Connecting this machine to OpenAI-compatible endpoints."""

import os
import sys

import click

from swarmd.commands.common import json_option, print_json, print_table, say
from swarmd.models import endpoints
from swarmd.schema.errors import Misuse


@click.command()
@click.argument("url")
@click.option("--key-env", metavar="VAR", help="Take the key from this environment variable.")
@click.option("--no-key", is_flag=True, help="The endpoint needs no key.")
@click.option("--insecure", is_flag=True, help="Allow a key over plain HTTP to another machine.")
def connect(url: str, key_env: str | None, no_key: bool, insecure: bool) -> None:
    """Let this machine send tasks to an endpoint. Its key is read from standard input."""
    url = endpoints.base_url(url)
    if no_key and key_env is not None:
        raise Misuse("give either --key-env or --no-key")
    key = "" if no_key else _read_key(key_env).strip()
    if key and url.startswith("http:") and not (insecure or endpoints.is_on_this_machine(url)):
        raise Misuse("plain HTTP would show the key to the network; use https, or add --insecure")
    endpoints.connect(url, key)
    say(
        f"Connected {url}, " + (f"with its key in {endpoints.folder()}." if key else "with no key.")
    )


def _read_key(variable: str | None) -> str:
    if variable is not None:
        if not os.environ.get(variable, "").strip():
            # Not quoted, since it may be the key itself.
            raise Misuse("the variable is not set; give --key-env a name, such as OPENAI_API_KEY")
        return os.environ[variable]
    if sys.stdin.isatty():
        asking = "Key (empty for none)"
        return str(click.prompt(asking, "", hide_input=True, show_default=False, err=True))
    return sys.stdin.buffer.read(2 * endpoints.MAX_KEY_CHARS).decode("utf-8-sig", errors="replace")


@click.command()
@click.argument("url")
def disconnect(url: str) -> None:
    """Stop this machine from contacting an endpoint, and delete its key."""
    endpoints.disconnect(url)
    say(f"Disconnected {endpoints.base_url(url)}.")


@click.command("endpoints")
@json_option
def list_endpoints(as_json: bool) -> None:
    """List the endpoints that this machine may contact."""
    found = endpoints.connected()
    if as_json:
        print_json([{"url": url, "has_key": has_key} for url, has_key in found.items()])
    elif found:
        print_table(("url", "key"), ((url, "yes" if key else "no") for url, key in found.items()))
    else:
        say("No endpoints. Connect one with `swarmd model connect URL`.")
