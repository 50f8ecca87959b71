import json

import pytest

from swarmd.models.suite_files import MAX_CHOICES, read_tasks
from swarmd.schema.errors import Refused
from swarmd.schema.limits import MAX_SUITE_BYTES
from swarmd.schema.suite import Task, Turn, decode_tasks, encode_tasks, split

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
        ('{"messages": [{"role": "user", "content": "a"}]}', "line 1 has no target"),
        ('{"messages": [{"role": "assistant", "content": "a"}]}', "line 1 has no input"),
        ('{"messages": [{"role": "tool", "content": "a"}]}', "has the role 'tool'"),
        ('{"messages": [{"role": "assistant", "tool_calls": [{}]}]}', "calls a tool"),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "not text"),
        ('{"input": [{"role": "assistant", "content": "a"}], "ideal": "b"}', "follows an assi"),
        ('{"input": "a", "ideal": []}', "line 1 has no target"),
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


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def test_chats_and_evals_keep_their_history_and_every_accepted_answer(tmp_path):
    earlier = [said("developer", "Be terse."), said("user", "1+1"), said("assistant", "2")]
    examples = [
        said("system", "Be terse."),
        said("system", "1+1", name="example_user"),
        said("system", "2", name="example_assistant"),
    ]
    parts = [{"type": "text", "text": "2"}, {"type": "text", "text": "+2"}]
    rows = [
        {"messages": [*earlier, said("user", parts), said("assistant", "4")]},
        {"input": [*examples, said("user", "2+2")], "ideal": [4, "four"]},
        {"input": [said("system", "2+2")], "ideal": "4"},
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    history = (Turn("system", "Be terse."), Turn("user", "1+1"), Turn("assistant", "2"))
    tasks = read_tasks(tmp_path / "a.jsonl", "exact")
    assert tasks == [
        Task("2\n+2", "4", history),
        Task("2+2", "4", history, ("four",)),
        Task("2+2", "4"),
    ]
    assert decode_tasks(encode_tasks(tasks)) == tasks
    assert encode_tasks(tasks[2:]) == b'{"input":"2+2","target":"4"}\n'


def test_tasks_that_differ_only_in_history_fill_every_part():
    assert all(split(Task("Answer:", "a", (Turn("system", str(n)),)) for n in range(40)))


@pytest.mark.parametrize(
    ("scorer", "row", "cause"),
    [
        ("regex", "a,(b,", "line 2: .*not a pattern"),
        ("regex", "a,((a{999}){999}){999},", "line 2: .*not a pattern"),
        ("regex", "a,^b$,c", "line 2: the solution does not match"),
        ("numeric", "a,five,", "line 2: .*not a plain number"),
        ("numeric", 'a,"1,234",', "line 2: .*two ways"),
    ],
)
def test_a_target_that_its_scorer_cannot_use_is_refused(tmp_path, scorer, row, cause):
    (tmp_path / "a.csv").write_text(f"input,ideal,solution\n{row}\n")
    with pytest.raises(Refused, match=cause):
        read_tasks(tmp_path / "a.csv", scorer)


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
