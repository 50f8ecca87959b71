"""The client's methods that steer the queue and the keys, with a statement and no vote."""

from decimal import Decimal

from msgspec.structs import replace

from swarmd.client.base import ClientBase, Named
from swarmd.client.checking import Outcome, parse_metric, run_check
from swarmd.client.keys import KeyPath
from swarmd.client.proposal_reports import ProposalReport, QueueReport, queue_report
from swarmd.consensus.control import has_paused
from swarmd.consensus.state import State
from swarmd.ledger.refs import CANDIDATE_BRANCH
from swarmd.schema import statements
from swarmd.schema.errors import Misuse, Refused
from swarmd.schema.policy import parse_node_key

_NOT_AWAITED = f"note: the queue does not wait for this tree; check {CANDIDATE_BRANCH} instead"

Notes = tuple[str, ...]  # what the hub answered
Metric = Decimal | float | str | None


class Steering(ClientBase):
    def queue(self) -> QueueReport:
        """What has passed and waits to land, and the tree that is being checked."""
        with self.connection.view() as view:
            return queue_report(view)

    def pause(
        self, member: str | None = None, *, reason: str = "", key: KeyPath | None = None
    ) -> Notes:
        """Stop all landing. It takes the veto role, or the node's key."""
        with self.connection.view() as view:
            position, name = view.state.position, self._signer(view, member, key)[0]
            # Left in the inbox of a stopped daemon, a repeat would outlast the resumption.
            if has_paused(view.state, name):
                return ("landing is already paused",)
        return self._say(
            lambda _: statements.Pause(position.genesis, position.pauses + 1), member, key, reason
        )

    def resume(
        self, member: str | None = None, *, reason: str = "", key: KeyPath | None = None
    ) -> Notes:
        with self.connection.view() as view:
            position = view.state.position
        if position.pause is None:
            return ("landing is not paused",)
        return self._say(
            lambda _: statements.Resumption(position.genesis, position.pauses), member, key, reason
        )

    def retry(
        self, proposal: Named, member: str | None = None, *, key: KeyPath | None = None
    ) -> ProposalReport:
        """Queue a proposal that failed a check again, with its votes."""

        def make(state: State) -> statements.Retry:
            found = self._find(state, proposal)
            return statements.Retry(
                state.position.genesis, found.name, found.revision, found.retries + 1
            )

        notes = self._say(make, member, key)
        return replace(self.standing(proposal), notes=notes)

    def run_checks(self, commit: str = "HEAD", names: tuple[str, ...] = ()) -> list[Outcome]:
        """Run checks in the sandbox, on a commit or tree in this clone or hub, and sign nothing.

        With no names, every check of the policy that has a command.
        """
        with self.connection.view() as view:
            checks = view.state.config.policy.checks
        if unknown := [name for name in names if name not in checks]:
            raise Refused(f"the policy has no check {unknown[0]}; see `swarmd policy show`")
        chosen = names or [name for name, check in sorted(checks.items()) if check.command]
        if not chosen:
            raise Refused(
                "the policy has no check to run; see `swarmd policy set checks.NAME.command=...`"
            )
        tree = self.connection.tree_of(commit)
        objects, (tools, hidden) = self.connection.own_objects(), self.connection.sandbox_paths()
        return [
            run_check(objects, tree, name, checks[name], tools=tools, hidden=hidden)
            for name in chosen
        ]

    def report_check(
        self,
        check: str,
        passed: bool,
        commit: str,
        checker: str | None = None,
        *,
        log: str = "",
        coverage: Metric = None,
        quality: Metric = None,
        key: KeyPath | None = None,
    ) -> Notes:
        """Sign the result of a check that ran elsewhere. `commit` may also be a tree's id."""
        metrics = parse_metric(coverage, "coverage"), parse_metric(quality, "quality")
        outcome = Outcome(check, self.connection.tree_of(commit), passed, log, *metrics)
        with self.connection.view() as view:
            awaited = view.candidate is not None and view.candidate.tree == outcome.tree
        notes = self.send_outcome(outcome, checker, key=key)
        return notes if awaited else (*notes, _NOT_AWAITED)

    def send_outcome(
        self,
        outcome: Outcome,
        checker: str | None = None,
        *,
        key: KeyPath | None = None,
        attempt: int | None = None,
    ) -> Notes:
        return self._say(
            lambda state: outcome.statement(state, attempt), checker, key, outcome.log_to_keep()
        )

    def revoke(self, key: KeyPath, *, reason: str = "") -> Notes:
        """Revoke a key at once and for good, by signing with that key."""
        return self._say(
            lambda state: statements.Revocation(state.position.genesis, "yes"), None, key, reason
        )

    def replace_node(
        self, node_key: str, member: str | None = None, *, key: KeyPath | None = None
    ) -> Notes:
        """Name a new node key. Once n-f voters have, a daemon with that key takes over."""
        try:
            public = parse_node_key(node_key)
        except ValueError as error:
            raise Misuse(str(error)) from None
        return self._say(
            lambda state: statements.Succession(
                state.position.genesis, public, state.position.entry
            ),
            member,
            key,
        )
