import random

import pytest
from support import git, run

from swarmd.ledger import trees
from swarmd.ledger.commits import commit_payload
from swarmd.ledger.merge import Conflict, merge_trees
from swarmd.ledger.objects import BLOB, COMMIT, EMPTY_TREE, Objects

pytestmark = pytest.mark.needs("git")
TEXT = b"a\nb\nc\nd\ne\nf\ng\n"


@pytest.fixture
def objects(tmp_path):
    git(tmp_path, "init", "-q", "--bare")
    return Objects(tmp_path / "objects")


def write(objects, files):
    tree = trees.edit(objects, EMPTY_TREE, files)
    objects.flush()
    return tree


def merged(objects, *sides):
    try:
        return merge_trees(objects, *(write(objects, files) for files in sides))
    except Conflict as conflict:
        return str(conflict).removeprefix("it conflicts in ").split(", ")


# A ledger verifies only while these results stay the same.
@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        (TEXT, b"A" + TEXT[1:], TEXT[:-2] + b"G\n", b"A\nb\nc\nd\ne\nf\nG\n"),
        (TEXT, TEXT.replace(b"b", b"B"), TEXT.replace(b"d", b"D"), b"a\nB\nc\nD\ne\nf\ng\n"),
        (TEXT, TEXT.replace(b"b", b"B"), TEXT.replace(b"c", b"C"), None),
        (TEXT, TEXT + b"x\n", TEXT + b"y\n", None),
        (TEXT, b"A" + TEXT[1:] + b"x\n", TEXT + b"x\n", b"A" + TEXT[1:] + b"x\n"),
        (b"a\n\nb\n\nc\n", b"A\n\nb\n\nc\n", b"a\n\nB\n\nc\n", None),
        (b"\n" * 8, b"a" + b"\n" * 9, b"\n" * 8 + b"z\n", b"a" + b"\n" * 9 + b"z\n"),
        (TEXT, TEXT[2:], TEXT[:-1], TEXT[2:-1]),
        (b"a\r\nb\r\nc\r\n", b"A\r\nb\r\nc\r\n", b"a\r\nb\r\nC\r\n", b"A\r\nb\r\nC\r\n"),
        (TEXT, b"\xe9" + TEXT[1:], TEXT + b"\xff\n", b"\xe9" + TEXT[1:] + b"\xff\n"),
        (b"\0" + TEXT, b"\0A" + TEXT[1:], b"\0" + TEXT + b"x\n", None),
    ],
)
def test_file_merges(objects, base, ours, theirs, expected):
    result = merged(objects, *({"file": text} for text in (base, ours, theirs)))
    assert result == (["file"] if expected is None else write(objects, {"file": expected}))


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("d/a", "d/a d/b", "d/a d/c", "d/a d/b d/c"),
        ("d/a d/b x", "d/a x", "d/b x", "x"),
        ("a b c", "b c", "b", "b"),
        ("d/a x", "x", "d/a d/b x", ["d/b"]),
        ("d/a x", "d/a d/b x", "x", ["d/b"]),
        ("x", "x d", "x d/a", ["d"]),
        ("a", "b", "c", ["a"]),
        ("a x", "b x", "x", ["a"]),
    ],
)
def test_tree_merges(objects, base, ours, theirs, expected):
    def files(paths):
        return dict.fromkeys(paths.split(), TEXT)

    result = merged(objects, files(base), files(ours), files(theirs))
    assert result == (expected if isinstance(expected, list) else write(objects, files(expected)))


def test_a_mode_change_merges_with_an_edit_but_a_link_does_not(objects):
    def tree(mode, text):
        id_ = trees.stage_tree(objects, {b"f": (mode, bytes.fromhex(objects.stage(BLOB, text)))})
        return id_[1].hex()

    base, edited = tree(b"100644", b"old"), tree(b"100644", b"new")
    assert merge_trees(objects, base, tree(b"100755", b"old"), edited) == tree(b"100755", b"new")
    with pytest.raises(Conflict):
        merge_trees(objects, base, tree(b"120000", b"old"), edited)


def random_lines(rng, count):
    """Mostly lines that repeat, as braces and blanks do in code, since those align many ways."""
    return [rng.choice(["}\n", "\n", "x\n", "y\n", f"{rng.random()}\n"]) for _ in range(count)]


def random_change(rng, files):
    files = dict(files)
    for _ in range(rng.randint(1, 3)):
        path = rng.choice(sorted(files))
        new = rng.choice(["", "d/", "e/", "d/s/"]) + rng.choice("pqr")
        action = rng.choice(["edit"] * 6 + ["add", "remove", "move", "move folder"])
        if action == "edit":
            at = rng.randrange(len(files[path]) + 1)
            inserted = random_lines(rng, rng.randint(0, 3))
            files[path] = files[path][:at] + inserted + files[path][at + rng.randint(0, 2) :]
        elif action == "add":
            files[new] = random_lines(rng, 12)
        elif action == "move folder":
            files = {name.replace("d/", "m/"): lines for name, lines in files.items()}
        elif len(files) > 1:
            lines = files.pop(path)
            if action == "move":
                files[new] = lines
    return files


def compare_with_git(objects, folder, seed):
    """Our tree (None for a conflict) and Git's."""
    rng = random.Random(seed)
    base = {path: random_lines(rng, 20) for path in ("a", "d/b", "d/s/c")[: rng.randint(1, 3)]}
    sides = (base, random_change(rng, base), random_change(rng, base))
    roots = [write(objects, {p: "".join(lines).encode() for p, lines in s.items()}) for s in sides]
    try:
        ours = merge_trees(objects, *roots)
    except Conflict:
        return None, None
    ancestor = objects.stage(COMMIT, commit_payload(roots[0], [], "a", 1, "base"))
    tips = [objects.stage(COMMIT, commit_payload(r, [ancestor], "a", 2, "tip")) for r in roots[1:]]
    objects.flush()
    done = run("git", "-C", folder, "merge-tree", "--write-tree", *tips, status=None)
    return ours, None if done.returncode else done.stdout.strip()


def test_no_merge_gives_a_tree_that_git_would_not(objects, tmp_path):
    seeds = (*range(400), 2785, 4016)  # the last two align differently in Git and libgit2
    results = {seed: compare_with_git(objects, tmp_path, seed) for seed in seeds}
    assert [seed for seed, (ours, gits) in results.items() if ours != gits] == []
    assert sum(ours is not None for ours, _ in results.values()) > 150
