"""Proposals whose key is elsewhere: the bytes to sign, and taking the signature back."""

from swarmd.client import proposing, voting
from swarmd.client.base import ClientBase
from swarmd.client.proposal_reports import ProposalReport
from swarmd.client.proposing import Files
from swarmd.ledger import refs, trailers, trees
from swarmd.ledger.commits import Commit, attach, commit_payload
from swarmd.ledger.objects import COMMIT
from swarmd.ledger.view import View
from swarmd.schema.errors import Misuse, Refused
from swarmd.schema.values import require_name


class SignedElsewhere(ClientBase):
    def proposal_payload(
        self, change: str, files: Files, proposer: str, *, name: str | None = None
    ) -> bytes:
        """The bytes to sign with `ssh-keygen -Y sign -n git`. Nothing is stored."""
        with self.connection.view() as view:
            state, head = view.state, view.state.position.head
            if proposer not in state.config.members:
                raise Refused(f"{proposer!r} is not a member; see `swarmd weights`")
            name = name or proposing.unused_name(state, change, "change")
            return proposing.tip_payload(
                state,
                require_name(name, "proposal"),
                tree=_edited(view, head, files),
                parents=[head],
                text=change,
                proposer=proposer,
                keys=state.config.keys_of(proposer),
            )

    def propose_signed(
        self, payload: bytes, signature: str | bytes, files: Files
    ) -> ProposalReport:
        """Propose what `proposal_payload` gave for these files, even if the head has moved on."""
        tip = Commit.parse("given as the payload", payload)
        proposer, name = tip.author()[0], trailers.declarations(tip).name or ""
        with self.connection.view() as view:
            signed = voting.outside_signature(view.state.config, proposer, signature, payload)
            # No `git fsck` sees this commit, so it must have the one shape that is known to pass.
            rebuilt = commit_payload(tip.tree, tip.parents, proposer, tip.time, tip.message)
            if (
                rebuilt != payload
                or len(tip.parents) != 1
                or not view.state.on_chain(tip.parents[0])
                or _edited(view, tip.parents[0], files) != tip.tree
            ):
                raise Misuse("this payload was not drafted for these files; draft it again")
            ref = refs.PROPOSALS + require_name(name, "proposal")
            id_ = view.objects.stage(COMMIT, attach(payload, signed))
            notes = self.connection.transport.send(view, ref, id_)
        return self._proposed(name, id_, notes)[1]


def _edited(view: View, base: str, files: Files) -> str:
    if judged := next(filter(trees.is_read_by_fsck, files), None):
        raise Refused(f"Git itself must check the content of {judged!r}; propose it by `git push`")
    before = view.objects.commit(base).tree
    tree = trees.edit(view.objects, before, proposing.as_bytes(files))
    if tree == before:
        raise Refused("these files would change nothing, so no proposal was made")
    return tree
