"""Statements that act at once, with no proposal: pausing, revoking a key, replacing the node."""

from collections.abc import Mapping

from msgspec.structs import replace

from swarmd.consensus.state import Paused, State
from swarmd.schema import events
from swarmd.schema.config import Config
from swarmd.schema.errors import Early, Moot, Refused
from swarmd.schema.statements import Pause, Resumption, Signer, Succession


def may_pause(config: Config, name: str) -> bool:
    return config.is_node(name) or config.has_role(name, "veto")


def has_paused(state: State, name: str) -> bool:
    return any(paused.by == name for paused in state.position.paused)


def pause(state: State, name: str, said: Pause, signer: Signer) -> events.Event:
    """Each pause is kept, so that evicting one member does not end another's."""
    _require_may_pause(state.config, name)
    position = state.position
    if said.pause > position.pauses + 1:
        raise Early(f"the next pause is number {position.pauses + 1}, not {said.pause}")
    if has_paused(state, name):
        raise Moot("landing is already paused")
    if said.pause <= position.pauses and not position.paused:
        raise Refused(f"pause {said.pause} has ended; run `swarmd pause` again")
    paused = (*position.paused, Paused(name, signer.commit))
    state.position = replace(position, pauses=max(position.pauses, said.pause), paused=paused)
    return events.Paused(signer.commit, name)


def resume(state: State, name: str, said: Resumption, signer: Signer) -> events.Event:
    config, position = state.config, state.position
    if said.resume > position.pauses:
        raise Early(f"there has been no pause {said.resume}")
    if position.pause is None:
        raise Moot("landing is not paused")
    others = [paused.by for paused in position.paused if paused.by != name]
    if others and not config.has_role(name, "veto"):
        raise Refused(f"{', '.join(others)} paused landing, so it takes the veto role to resume")
    if said.resume < position.pauses:
        raise Refused(f"{position.pause.by} has paused landing again since; see `swarmd log`")
    state.position = replace(position, paused=())
    return events.Resumed(signer.commit, name)


def without_key(config: Config, name: str, key: str) -> Config:
    """A key revokes only itself, so a thief cannot use it to shut out its owner's spare."""
    if config.is_node(name):
        raise Refused("the members replace a node's key; see `swarmd node replace`")
    after = replace(config, revoked=config.revoked | {key})
    # Whoever can block must stay able to sign, or be few enough to evict.
    if sum(not after.keys_of(member) for member in after.deciders) > after.faulty:
        raise Refused(
            f"without this key too few members could sign to give {name} another; first land"
            f" `swarmd key add {name} NEW.pub`"
        )
    return after


def require_endorsement(state: State, name: str, said: Succession) -> None:
    config = state.config
    if not config.has_role(name, "voter"):
        raise Refused(f"{name} does not have the voter role")
    if said.node_key == config.node[1]:
        raise Moot("this is already the node's key")
    if any(said.node_key in used for used in (config.owners, config.revoked, config.successors)):
        raise Refused("this key has been in use here; make a new one with `swarmd node rekey`")
    if said.entry != state.position.entry:
        raise Refused(
            f"the last entry is now {state.position.entry}; stop the old node, then sign again"
        )


def endorsements_needed(config: Config) -> int:
    return len(config.voters) - config.faulty


def with_node_key(config: Config, key: str, endorsers: Mapping[str, Signer]) -> Config:
    if len(endorsers) < endorsements_needed(config):
        raise Refused(
            f"{len(endorsers)} of the {endorsements_needed(config)} members needed have named"
            " this node key"
        )
    successors = dict.fromkeys((*config.successors, config.node[1]), key)
    return config.after(replace(config, successors=successors))


def _require_may_pause(config: Config, name: str) -> None:
    if not may_pause(config, name):
        raise Refused(f"{name} lacks the veto role; one who has it can do this, or the hub's node")
