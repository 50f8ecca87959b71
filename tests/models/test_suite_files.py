import pytest

from swarmd.models.suite_files import MAX_CHOICES, read_tasks
from swarmd.schema.errors import Refused
from swarmd.schema.limits import MAX_SUITE_BYTES
from swarmd.schema.suite import Task

TASKS = [Task('say "é", twice', "yes"), Task("two\nlines", "1.50")]
JSONL = (
    '{"input": "say \\"é\\", twice", "target": "yes"}\n{"input": "two\\nlines", "target": 1.50}\n'
)
CSV = 'input,target\n"say ""é"", twice",yes\n"two\nlines",1.50\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", JSONL),
        ("a.JSONL", "\ufeff\n" + JSONL.replace("\n", "\r\n\r\n")),
        ("a.txt", JSONL.replace('"input"', '"id": 7, "Input"')),
        ("a.csv", CSV),
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", "Our tasks,\n\n" + CSV.replace("input,target", '"INPUT", Target') + ",\n\n"),
        ("a.csv", 'target;note;input\nyes;;"say ""é"", twice"\n1.50;x;"two\nlines"'),
        ("a.tsv", 'input\ttarget\nsay "é", twice\tyes\n"two\nlines"\t1.50\n'),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_tasks(tmp_path / name, "choice") == TASKS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (JSONL + '{"input": "a"', "line 3 is not JSON"),
        (JSONL + '["a", "b"]', "line 3 is not a JSON object"),
        (JSONL + "[" * 100_000, "line 3 is not JSON"),
        (JSONL + '{"input": "a"}', "line 3 has no target"),
        (JSONL + '{"input": ["a"], "target": "b"}', "line 3: the input is not text"),
        (JSONL + '{"input": "\\ud800", "target": "b"}', "line 3: the input holds half"),
        (JSONL + '{"input": "a", "target": "b", "Target": "c"}', "2 fields named target"),
        (JSONL + '{"input": "a", "target": "Yes"}', "line 3 .*'Yes' but line 1 has 'yes'"),
        (JSONL + '{"input": "a", "target": "yes."}', "two choices"),
        ('[{"input": "a", "target": "b"}]', "a JSON array"),
        (CSV + "a, b,no\n", "line 5 has 3 cells"),
        (CSV + '"open,no\n', "line 5 is not CSV"),
        (CSV + " ,no\n", "line 5 has no input"),
        (CSV.encode("cp1252"), "line 2 is not UTF-8"),
        ("question,answer\na,b\n", "no header row"),
        ("input,target\n", "holds no tasks"),
        ("input,target\na,yes\nb,yes\n", "nothing to choose"),
        ("input,target\n" + "".join(f"{n},{n}\n" for n in range(MAX_CHOICES + 1)), "scorer exact"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "tasks"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(Refused, match=cause):
        read_tasks(path, "choice")


def test_free_text_scorers_take_any_number_of_targets(tmp_path):
    (tmp_path / "a.csv").write_text("input,target\n" + "".join(f"{n},{n}\n" for n in range(200)))
    assert len(read_tasks(tmp_path / "a.csv", "exact")) == 200


def test_a_missing_or_oversized_file_is_refused(tmp_path):
    with pytest.raises(Refused, match="cannot read it"):
        read_tasks(tmp_path / "big", "exact")
    with (tmp_path / "big").open("wb") as file:
        file.truncate(MAX_SUITE_BYTES + 1)
    with pytest.raises(Refused, match="at most 32 MiB"):
        read_tasks(tmp_path / "big", "exact")
