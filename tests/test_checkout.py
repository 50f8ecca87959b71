import os
import resource

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import git

from swarmd import Refused
from swarmd.ledger import trees
from swarmd.ledger.checkout import write_tree
from swarmd.ledger.objects import BLOB, TREE, Objects

pytestmark = pytest.mark.needs("git")

FILE, PROGRAM, LINK, SUBMODULE = b"100644", b"100755", b"120000", b"160000"
NAMES = st.sampled_from([b"a", b"A", b"a b", b"-n", b"\xff\n", b"\xc3\xa9", b"x" * 255])
LEAVES = st.tuples(st.sampled_from([FILE, PROGRAM]), st.binary(max_size=20)) | st.tuples(
    st.just(LINK), st.sampled_from([b"..", b"/absent", b"a", b"\xfe"])
)
FOLDERS = st.recursive(
    st.dictionaries(NAMES, LEAVES), lambda inner: st.dictionaries(NAMES, LEAVES | inner)
)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    git(folder, "init", "-q", "--bare")
    return Objects(folder / "objects")


def stage(objects, content):
    if isinstance(content, dict):
        return trees.stage_tree(objects, {name: stage(objects, c) for name, c in content.items()})
    return content[0], bytes.fromhex(objects.stage(BLOB, content[1]))


def read(path):
    if path.is_symlink():
        return LINK, os.fsencode(path.readlink())
    if path.is_dir():
        return {os.fsencode(child.name): read(child) for child in path.iterdir()}
    return PROGRAM if path.stat().st_mode & 0o100 else FILE, path.read_bytes()


def check_out(objects, content, folder):
    write_tree(objects, stage(objects, content)[1].hex(), folder)
    return read(folder)


@settings(max_examples=40)
@given(content=FOLDERS)
def test_the_folder_holds_exactly_the_tree(objects, tmp_path_factory, content):
    assert check_out(objects, content, tmp_path_factory.mktemp("out")) == content


def test_attributes_have_no_say_and_a_submodule_is_an_empty_folder(objects, tmp_path):
    content = {
        b".gitattributes": (FILE, b"* text eol=crlf ident export-ignore\n"),
        b"text": (FILE, b"$Id$\n"),
    }
    found = check_out(objects, content | {b"library": (SUBMODULE, b"")}, tmp_path)
    assert found == content | {b"library": {}}


def test_a_link_is_never_written_through(objects, tmp_path):
    outside, out = tmp_path / "outside", tmp_path / "out"
    for folder in (outside, out):
        folder.mkdir()
    link, inner = stage(objects, (LINK, bytes(outside))), stage(objects, {b"file": (FILE, b"")})
    twice = b"".join(b"%s name\0%s" % entry for entry in (link, inner))
    write_tree(objects, objects.stage(TREE, twice), out)
    assert read(out) == {b"name": {b"file": (FILE, b"")}}
    assert read(outside) == {}


def nested(name, levels):
    return {name: nested(name, levels - 1)} if levels else (FILE, b"")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({b"x" * 256: (FILE, b"")}, "too long"),
        ({b"link": (LINK, b"x" * 5000)}, "too long"),
        ({b"link": (LINK, b"")}, "empty"),
        ({b"link": (LINK, b"a\0b")}, "NUL"),
        ({b"..": {b"file": (FILE, b"")}}, "cannot check out"),
        ({b"a/b": (FILE, b"")}, "cannot check out"),
        ({b".git": {}}, "cannot check out"),
        (nested(b"d", 200), "levels"),
        (nested(b"d" * 200, 30), "one path"),
    ],
)
def test_a_tree_that_cannot_be_written_is_refused(objects, tmp_path, content, cause):
    with pytest.raises(Refused, match=cause):
        check_out(objects, content, tmp_path)


@pytest.mark.parametrize(("size", "levels", "cause"), [(0, 30, "files"), (10**6, 4, "bytes")])
def test_a_small_tree_that_expands_enormously_writes_nothing(
    objects, tmp_path, size, levels, cause
):
    entry = stage(objects, (FILE, bytes(size)))
    for _ in range(levels):
        entry = trees.stage_tree(objects, {b"%d" % number: entry for number in range(10)})
    with pytest.raises(Refused, match=cause):
        write_tree(objects, entry[1].hex(), tmp_path)
    assert read(tmp_path) == {}


def test_a_fault_of_the_host_is_not_blamed_on_the_tree(objects, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            check_out(objects, {b"big": (FILE, bytes(2 * 10**6))}, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
