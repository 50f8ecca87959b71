"""Making a proposal's tip: from a patch, from files, or from what a clone has committed."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from swarmd.client.clone import Clone
from swarmd.client.keys import Signing
from swarmd.consensus.state import Proposal, State
from swarmd.ledger import history, refs, trees
from swarmd.ledger.commits import Commit, commit_payload, identity
from swarmd.ledger.git import GitFailed, git
from swarmd.ledger.merge import Conflict, merge_trees
from swarmd.ledger.objects import Objects
from swarmd.ledger.signatures import raw_key
from swarmd.ledger.view import View
from swarmd.schema.errors import Refused

Files = Mapping[str, bytes | str | None]
# Given a reader of the head's files, says which files change.
Edit = Callable[[Callable[[str], bytes | None], State], Files]


def unused_name(state: State, text: str) -> str:
    stem = "-".join(re.findall(r"[a-z0-9]+", text.partition("\n")[0].lower()))[:48].strip("-")
    stem = stem or "change"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name not in state.proposals)


def changed_tree(view: View, git_dir: Path, patch: str | bytes | None, files: Files | Edit) -> str:
    """The head's tree with the patch applied and the files written."""
    objects, position = view.objects, view.state.position
    head = objects.commit(position.head).tree
    if callable(files):
        files = files(lambda path: trees.read_file(objects, head, path), view.state)
    tree = head if patch is None else _apply(git_dir, head, patch, position.branch)
    tree = trees.edit(objects, tree, {str(path): _as_bytes(text) for path, text in files.items()})
    if tree == head:
        raise Refused(f"this would change nothing on {position.branch}, so no proposal was made")
    return tree


def sign_tip(
    objects: Objects,
    state: State,
    name: str,
    *,
    tree: str,
    parents: list[str],
    text: str,
    signer: Signing,
) -> str:
    proposer, key = signer
    message = f"{text.strip() or name}\n\n{history.NAME_TRAILER}{name}\n"
    # A tip is recorded once ever, so the same change proposed again in one second is dated later.
    times = count(state.position.time)
    payloads = (commit_payload(tree, parents, proposer, time, message) for time in times)
    payload = next(p for p in payloads if identity(raw_key(key.public), p) not in state.tips)
    return objects.stage_signed(payload, key)


def tip_from_head(clone: Clone, view: View, name: str, text: str | None, signer: Signing) -> str:
    """HEAD itself if it can be the tip; else a signed commit on top, which rewrites none."""
    objects, state = Objects(clone.git_dir / "objects"), view.state
    head = objects.commit(clone.git("rev-parse", "--verify", "HEAD^{commit}"))
    if head.id in state.places:
        raise Refused(f"HEAD is already on {state.position.branch}; commit your change first")
    current = state.proposals[name] if name in state.undecided else None
    if current and current.proposer == signer[0] and _stands_for(view, current, head.id, text):
        return current.tip

    signed = history.signer_if_any(head)
    declared = history.declared_name(head)
    previous = {row.tip for s in (state, view.recorded) if (row := s.undecided.get(name))}
    tree, parents = _up_to_date(clone, objects, state, head)
    if (
        parents == [head.id]
        and signed is not None
        and signed.key == signer[1].public
        and signed.identity not in state.tips
        and text in (None, head.message.strip())
        and (declared == name if declared else all(_is_ancestor(clone, tip) for tip in previous))
    ):
        return head.id
    text = text or history.title_of(head)
    tip = sign_tip(objects, state, name, tree=tree, parents=parents, text=text, signer=signer)
    objects.flush()
    return tip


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


def _as_bytes(content: bytes | str | None) -> bytes | None:
    return content.encode() if isinstance(content, str) else content
