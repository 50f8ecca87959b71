"""Trees: reading, comparing and editing them, at a cost that follows what differs."""

import re
import stat
from collections.abc import Iterator, Mapping

from swarmd.consensus.state import TreeEntry
from swarmd.ledger.objects import BLOB, TREE, Objects
from swarmd.schema.errors import Refused
from swarmd.schema.patterns import LINK

FOLDER_MODE, FILE_MODE, EXECUTABLE_MODE, SUBMODULE_MODE = b"40000", b"100644", b"100755", b"160000"
FILE_MODES = (FILE_MODE, EXECUTABLE_MODE)
_MODES = {FOLDER_MODE, *FILE_MODES, b"120000", SUBMODULE_MODE}
_ENTRY = re.compile(rb"([0-7]{5,6}) ([^\0]+)\0(.{20})", re.DOTALL)
# The names that macOS and Windows would take for `.git` and `.gitmodules`.
_IGNORED_BY_MACOS = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")
_FORBIDDEN = re.compile(rb"[/\0]|(\A|\\)(\.git|git~1)[. ]*(\Z|[:\\])")
_GITMODULES = re.compile(rb"(\A|\\)(\.gitmodules|gitmod~[1-4]|gi7eba~[1-9])[. ]*(\Z|:)")
_GITATTRIBUTES = re.compile(rb"(\A|\\)(\.gitattributes|gitatt~[1-4]|gi7d29~[1-9])[. ]*(\Z|:)")

Entry = TreeEntry
Tree = dict[bytes, Entry]
Difference = tuple[str, Entry | None, Entry | None]  # a path, with its old and new entry


def folder(id_: str) -> Entry:
    return FOLDER_MODE, bytes.fromhex(id_)


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry[0] == FOLDER_MODE


def show_path(path: bytes) -> str:
    return path.decode(errors="replace").strip("/")


def parse_tree(raw: bytes) -> Tree:
    return {
        name: (mode if mode in _MODES else _modern_mode(mode), id_)
        for mode, name, id_ in _ENTRY.findall(raw)
    }


def _modern_mode(text: bytes) -> bytes:
    """Early Git wrote modes such as 100664 and 040000, which today's Git rewrites likewise."""
    mode = int(text, 8)
    if stat.S_ISREG(mode):
        return EXECUTABLE_MODE if mode & stat.S_IXUSR else FILE_MODE
    return (
        FOLDER_MODE if stat.S_ISDIR(mode) else b"120000" if stat.S_ISLNK(mode) else SUBMODULE_MODE
    )


def encode_tree(tree: Tree) -> bytes:
    names = sorted(tree, key=lambda name: name + b"/" if tree[name][0] == FOLDER_MODE else name)
    return b"".join(b"%s %s\0%s" % (tree[name][0], name, tree[name][1]) for name in names)


def children(objects: Objects, entry: Entry | None) -> Tree:
    """What a folder holds. Anything else holds nothing."""
    if entry is None or entry[0] != FOLDER_MODE:
        return {}
    return parse_tree(objects.read(entry[1].hex(), TREE))


def stage_tree(objects: Objects, tree: Tree) -> Entry:
    return folder(objects.stage(TREE, encode_tree(tree)))


def store_tree(objects: Objects, id_: str) -> None:
    """Write the staged objects that this tree holds, and no others."""
    if objects.store(id_) and objects.header(id_)[0] == TREE:
        for _, child in children(objects, folder(id_)).values():
            store_tree(objects, child.hex())


def differing_names(old: Tree, new: Tree) -> list[bytes]:
    return sorted({name for name, _ in old.items() ^ new.items()})


def changes(
    objects: Objects,
    old: Entry | None,
    new: Entry | None,
    removed_folders: list[str] | None = None,
    path: bytes = b"",
) -> Iterator[Difference]:
    """Each file, link and submodule that differs. Folders that go are added to the list given."""
    old_leaf, new_leaf = (None if is_folder(entry) else entry for entry in (old, new))
    if old_leaf != new_leaf:
        yield show_path(path), old_leaf, new_leaf
    if removed_folders is not None and is_folder(old) and not is_folder(new):
        removed_folders.append(show_path(path))
    before, after = children(objects, old), children(objects, new)
    for name in differing_names(before, after):
        inner = path + b"/" + name
        yield from changes(objects, before.get(name), after.get(name), removed_folders, inner)


def between(objects: Objects, old: str, new: str) -> Iterator[Difference]:
    return changes(objects, folder(old), folder(new))


def rule_path(difference: Difference) -> str:
    """The path as patterns take it."""
    path, old, new = difference
    is_link = any(entry and entry[0] not in FILE_MODES for entry in (old, new))
    return path + LINK if is_link else path


def find(objects: Objects, tree: str, path: str) -> Entry | None:
    entry: Entry | None = folder(tree)
    for name in path.encode().split(b"/"):
        entry = children(objects, entry).get(name)
    return entry


def read_file(objects: Objects, tree: str, path: str) -> bytes | None:
    entry = find(objects, tree, path)
    if entry is None or entry[0] not in FILE_MODES:
        return None
    return objects.read(entry[1].hex(), BLOB)


def edit(objects: Objects, tree: str, files: Mapping[str, bytes | None]) -> str:
    """Stage a tree with these files written, or removed where the content is None."""

    def put(entry: Entry | None, names: list[bytes], content: bytes | None) -> Entry | None:
        if not names and content is None:
            return None
        if entry is not None and is_folder(entry) != bool(names):
            raise Refused(f"{path} runs into a file or folder of the same name; remove that first")
        if not names and content is not None:
            mode = entry[0] if entry and entry[0] in FILE_MODES else FILE_MODE
            return mode, bytes.fromhex(objects.stage(BLOB, content))
        inside = children(objects, entry)
        if child := put(inside.pop(names[0], None), names[1:], content):
            inside[names[0]] = child
        return stage_tree(objects, inside) if inside else None

    root: Entry | None = folder(tree)
    for path, content in files.items():
        names = path.encode().split(b"/")
        for name in names:
            require_safe_name(name, FILE_MODE)
        root = put(root, names, content)
    return (root or stage_tree(objects, {}))[1].hex()


def require_safe_name(name: bytes, mode: bytes) -> None:
    """Refuse what `git fsck` does, since one such tree would break every careful clone."""
    plain = _IGNORED_BY_MACOS.sub(b"", name).lower()
    is_bad_submodules = mode not in FILE_MODES and _GITMODULES.search(plain)
    if plain in (b"", b".", b"..") or _FORBIDDEN.search(plain) or is_bad_submodules:
        raise Refused(f"a path holds the name {show_path(name)!r}, which Git cannot check out")


def is_read_by_fsck(path: str) -> bool:
    """Whether `git fsck` judges a file of this name by its content."""
    plain = _IGNORED_BY_MACOS.sub(b"", path.rpartition("/")[2].encode()).lower()
    return bool(_GITMODULES.search(plain) or _GITATTRIBUTES.search(plain))
