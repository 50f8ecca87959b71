"""Making a proposal's tip: from a patch, from files, or from what a clone has committed."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from swarmd.client.clone import Clone
from swarmd.client.keys import Signing
from swarmd.consensus.proposal import Proposal
from swarmd.consensus.state import State
from swarmd.ledger import history, refs, trailers, trees
from swarmd.ledger.commits import Commit, commit_payload, identity
from swarmd.ledger.git import GitFailed, git
from swarmd.ledger.merge import Conflict, merge_trees
from swarmd.ledger.objects import Objects
from swarmd.ledger.signatures import raw_key
from swarmd.ledger.trial import trial_merge
from swarmd.ledger.undoing import undone
from swarmd.ledger.view import View
from swarmd.schema.errors import Refused
from swarmd.schema.values import require_name

Files = Mapping[str, bytes | str | None]
# Given a reader of the head's files, says which files change.
Edit = Callable[[Callable[[str], bytes | None], State], Files]
Trailers = Sequence[tuple[str, str]]


def unused_name(state: State, text: str, fallback: str) -> str:
    stem = "-".join(re.findall(r"[a-z0-9]+", text.partition("\n")[0].lower()))[:48].strip("-")
    stem = stem or fallback
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name not in state.proposals)


def declaring(reverts: Iterable[str] | str = (), alternative_to: str | None = None) -> Trailers:
    names = [reverts] if isinstance(reverts, str) else reverts
    found = [(trailers.REVERTS, name) for name in dict.fromkeys(names)]
    found += [(trailers.ALTERNATIVE_TO, alternative_to)] if alternative_to else []
    return [(key, require_name(name, "proposal")) for key, name in found]


def undone_by(view: View, tree: str) -> list[str]:
    """The recent landings that putting this tree on the head would take back."""
    objects, state = view.objects, view.state
    differences = list(trees.between(objects, objects.commit(state.position.head).tree, tree))
    return sorted({edit.proposal for edit in undone(objects, state, differences)})


def reverted_tree(view: View, name: str) -> tuple[str, Proposal]:
    """The head's tree without the last landing under this name, and that landing."""
    objects, state = view.objects, view.state
    latest = state.proposals.get(name)
    known = [latest] if latest and latest.merge else [row for _, row in state.earlier.items()]
    merges = {row.merge: row for row in known if row.name == name and row.merge}
    if not merges:
        raise Refused(f"no proposal {name!r} has landed; see `swarmd list --all`")
    merge = objects.commit(max(merges, key=lambda id_: state.places[id_].landed))
    head, before = (objects.commit(id_).tree for id_ in (state.position.head, merge.parents[0]))
    try:
        tree = merge_trees(objects, merge.tree, head, before)
    except Conflict as conflict:
        raise Refused(
            f"later work builds on {name}: {conflict}. In a clone, resolve"
            f" `git revert -m 1 {merge.id[:12]}`, then run `swarmd propose NAME --reverts {name}`"
        ) from None
    if tree == head:
        raise Refused(f"nothing of {name} is left on {state.position.branch} to revert")
    return tree, merges[merge.id]


def edited_tree(view: View, git_dir: Path, patch: str | bytes | None, files: Files | Edit) -> str:
    """The head's tree with the patch applied and the files written."""
    objects, position = view.objects, view.state.position
    head = objects.commit(position.head).tree
    if callable(files):
        files = files(lambda path: trees.read_file(objects, head, path), view.state)
    tree = head if patch is None else _apply(git_dir, head, patch, position.branch)
    return trees.edit(objects, tree, as_bytes(files))


def sign_tip(
    objects: Objects,
    state: State,
    name: str,
    *,
    tree: str,
    parents: list[str],
    text: str,
    signer: Signing,
    declared: Trailers = (),
) -> str:
    proposer, key = signer
    payload = tip_payload(
        state,
        name,
        tree=tree,
        parents=parents,
        text=text,
        proposer=proposer,
        keys=[key.public],
        declared=declared,
    )
    return objects.stage_signed(payload, key)


def tip_payload(
    state: State,
    name: str,
    *,
    tree: str,
    parents: list[str],
    text: str,
    proposer: str,
    keys: Sequence[str],
    declared: Trailers = (),
) -> bytes:
    message = trailers.with_trailers(
        text.strip() or name, [*_carried_over(state, name, declared), (trailers.NAME, name)]
    )
    # A tip is recorded once ever, so the same change proposed again in one second is dated later.
    times = count(state.position.time)
    payloads = (commit_payload(tree, parents, proposer, time, message) for time in times)
    return next(p for p in payloads if all(identity(raw_key(k), p) not in state.tips for k in keys))


def tip_from_head(
    clone: Clone, view: View, name: str, text: str | None, signer: Signing, declared: Trailers
) -> str:
    """HEAD itself if it can be the tip; else a signed commit on top, which rewrites none."""
    objects, state = Objects(clone.git_dir / "objects"), view.state
    head = objects.commit(clone.git("rev-parse", "--verify", "HEAD^{commit}"))
    if head.id in state.places:
        raise Refused(f"HEAD is already on {state.position.branch}; commit your change first")
    current = state.proposals[name] if name in state.undecided else None
    stands = (
        current is not None
        and current.proposer == signer[0]
        and _stands_for(view, current, head.id, text)
        and _declares(view.objects.commit(current.tip), declared)
    )
    if current and stands and _merges(view, current):
        return current.tip
    tree, parents = _up_to_date(clone, objects, state, head)
    if current and stands and parents == [head.id]:  # a real conflict, which no new tip cures
        return current.tip

    signed, own = history.signer_if_any(head), trailers.declarations(head)
    previous = {row.tip for s in (state, view.recorded) if (row := s.undecided.get(name))}
    if (
        parents == [head.id]
        and signed is not None
        and signed.key == signer[1].public
        and signed.identity not in state.tips
        and text in (None, head.message.strip())
        and _declares(head, _carried_over(state, name, declared))
        and (own.name == name if own.name else all(_is_ancestor(clone, tip) for tip in previous))
    ):
        return head.id
    if own.alternative_to and trailers.ALTERNATIVE_TO not in dict(declared):
        declared = [*declared, (trailers.ALTERNATIVE_TO, own.alternative_to)]
    text = text or history.title_of(head)
    tip = sign_tip(
        objects,
        state,
        name,
        tree=tree,
        parents=parents,
        text=text,
        signer=signer,
        declared=declared,
    )
    objects.flush()
    return tip


def _carried_over(state: State, name: str, declared: Trailers) -> Trailers:
    """With what the revision that this one replaces declared."""
    if name not in state.undecided:
        return declared
    current = state.proposals[name]
    rival = current.alternative_to or ""
    keeps_rival = rival in state.undecided and trailers.ALTERNATIVE_TO not in dict(declared)
    return list(
        dict.fromkeys([*declaring(current.reverts, rival if keeps_rival else None), *declared])
    )


def _declares(commit: Commit, declared: Trailers) -> bool:
    return all(value in trailers.values(commit, key) for key, value in declared)


def _merges(view: View, proposal: Proposal) -> bool:
    try:
        trial_merge(view.objects, view.state, proposal)
    except Refused:
        return False
    return True


def _up_to_date(
    clone: Clone, objects: Objects, state: State, head: Commit
) -> tuple[str, list[str]]:
    """The tip's tree and parents. Work that goes on from landed commits merges the head in."""
    landed, position = history.landed_since_base(objects, state, head.id), state.position
    if len(landed) == 1:
        clone.git("fetch", "-q", "--no-tags", clone.remote, refs.HEADS + position.branch)
        with suppress(Conflict):  # which the hub then reports
            sides = (objects.commit(id_).tree for id_ in (landed[0], position.head, head.id))
            return merge_trees(objects, *sides), [head.id, position.head]
    return head.tree, [head.id]


def _stands_for(view: View, current: Proposal, head: str, text: str | None) -> bool:
    """Whether proposing again would only throw away the votes on the same change."""
    tip = view.objects.commit(current.tip)
    covers = tip.parents == [head, current.base] or (
        tip.parents == [head] and tip.tree == view.objects.commit(head).tree
    )
    return (tip.id == head or covers) and tip.message.startswith((text or "").strip())


def _is_ancestor(clone: Clone, commit: str) -> bool:
    try:
        clone.git("merge-base", "--is-ancestor", commit, "HEAD")
    except GitFailed:
        return False
    return True


def _apply(git_dir: Path, tree: str, patch: str | bytes, branch: str) -> str:
    from tempfile import TemporaryDirectory

    text = (patch.encode() if isinstance(patch, str) else patch).removeprefix(b"\xef\xbb\xbf")
    if text.partition(b"\n")[0].endswith(b"\r"):  # the whole file was saved with CRLF
        text = text.replace(b"\r\n", b"\n")
    # Git's diffs put a/ and b/ before each path; difflib's do not.
    strip = "-p1" if re.search(rb'^(diff --git "?\w/|--- "?a/|\+\+\+ "?b/)', text, re.M) else "-p0"
    with TemporaryDirectory() as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_DIR": str(git_dir)}
        git(git_dir, "read-tree", tree, env=env)
        try:
            stdin = text if text.endswith(b"\n") else text + b"\n"
            git(git_dir, "apply", "--cached", strip, "--whitespace=nowarn", stdin=stdin, env=env)
        except GitFailed as error:
            raise Refused(
                f"the diff does not apply to {branch} ({error.stderr}); make it with `git diff`"
                f" against the present {branch}"
            ) from None
        return git(git_dir, "write-tree", env=env)


def as_bytes(files: Files) -> dict[str, bytes | None]:
    return {str(path): c.encode() if isinstance(c, str) else c for path, c in files.items()}
