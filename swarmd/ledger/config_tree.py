"""Reading `.swarm/` out of a tree."""

from swarmd.ledger import trees
from swarmd.ledger.objects import BLOB, Objects
from swarmd.schema import limits
from swarmd.schema.config import DECISIONS_PATH, FOLDER, Config
from swarmd.schema.errors import Refused

_READ = {b"members": (".toml",), b"agents": (".toml",), b"suites": (".toml", ".jsonl")}


def read_config(objects: Objects, tree: str, *, evicting: bool = False) -> Config:
    # Only a change of configuration needs the TOML parser, so other commands start without it.
    from swarmd.schema.config_files import parse_config

    top = trees.children(objects, trees.find(objects, tree, FOLDER))
    if b"decisions" in top and not trees.is_folder(top[b"decisions"]):
        raise Refused(f"{DECISIONS_PATH} must be a folder")
    entries = {"policy.toml": top[b"policy.toml"]} if b"policy.toml" in top else {}
    for kind, endings in _READ.items():
        for name, entry in trees.children(objects, top.get(kind)).items():
            if (path := trees.show_path(kind + b"/" + name)).lower().endswith(endings):
                entries[path] = entry
    if len(entries) > limits.MAX_CONFIG_FILES:
        raise Refused(f"{FOLDER} holds over {limits.MAX_CONFIG_FILES} files; remove some")

    files, total_bytes = {}, 0
    for path, (mode, id_) in entries.items():
        if mode not in trees.FILE_MODES:
            raise Refused(f"{FOLDER}/{path} must be a plain file")
        limit = limits.MAX_SUITE_BYTES if path.endswith(".jsonl") else limits.MAX_CONFIG_FILE_BYTES
        size = objects.header(id_.hex())[1]
        total_bytes += size
        if size > limit:
            raise Refused(f"{FOLDER}/{path} is over the limit of {limit} bytes; shorten it")
        if total_bytes > limits.MAX_CONFIG_BYTES:
            raise Refused(f"{FOLDER} is over {limits.MAX_CONFIG_BYTES} bytes; shorten the suites")
        files[f"{FOLDER}/{path}"] = objects.read(id_.hex(), BLOB)
    return parse_config(files, evicting=evicting)
