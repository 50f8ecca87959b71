"""Setting up a clone so that plain `git commit` signs as a member."""

from msgspec import Struct

from swarmd.client import SwarmConsensus
from swarmd.client.clone import Clone
from swarmd.client.keys import load_key
from swarmd.ledger.git import git
from swarmd.schema.config import Config
from swarmd.schema.errors import Misuse, Refused
from swarmd.schema.values import require_name


class Joined(Struct, frozen=True):
    name: str
    key: str
    public_key: str
    is_member: bool
    genesis: str


def allowed_signers(config: Config) -> str:
    """The file that `git verify-commit` reads as `gpg.ssh.allowedSignersFile`."""
    return "".join(f'{name} namespaces="git" {key}\n' for key, name in config.owners.items())


def join(client: SwarmConsensus, name: str, key_path: str) -> Joined:
    """One who is not a member yet may join: their key counts once it is voted in."""
    clone = client.connection.clone
    if clone is None:
        raise Misuse("join in a clone, not in the hub: `git clone HUB`, then run this there")
    key = load_key(key_path)
    with client.connection.view() as view:
        config, genesis = view.recorded.config, view.recorded.position.genesis
    owner, member = config.owners.get(key.public), config.members.get(require_name(name, "member"))
    if owner not in (None, name):
        raise Refused(f"{key_path} is the key of {owner}; join with --as {owner}")
    if owner is None and member is not None:
        raise Refused(f"{key_path} is not a key of {name}; `swarmd member keys` lists theirs")

    signers = clone.folder / "allowed_signers"
    signers.write_text(allowed_signers(config))
    email = next(iter(member.emails if member else ()), f"{name}@swarmd.invalid")
    fallbacks = {"user.name": name, "user.email": email}
    settings = {
        setting: value for setting, value in fallbacks.items() if setting not in clone.settings
    }
    settings |= {
        "gpg.format": "ssh",
        "user.signingkey": str(key.path),
        "commit.gpgsign": "true",
        "gpg.ssh.allowedSignersFile": str(signers),
    }
    scope = _own_scope(clone)
    for setting, value in settings.items():
        clone.git("config", scope, setting, value)
    return Joined(name, str(key.path), key.public, owner is not None, genesis)


def _own_scope(clone: Clone) -> str:
    """Each worktree of a clone may be another member's."""
    if clone.worktree_git_dir == clone.git_dir:
        return "--local"
    if clone.settings.get("core.bare") == "true":  # git-worktree(1) says to move it
        git(clone.git_dir, "config", "--file=config.worktree", "core.bare", "true")
        clone.git("config", "--local", "--unset", "core.bare")
    clone.git("config", "--local", "extensions.worktreeConfig", "true")
    return "--worktree"
