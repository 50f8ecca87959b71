"""What a worker is asked and what it answers. Plain data, so a job can run anywhere."""

from collections.abc import Callable

from msgspec import Struct

from swarmd.schema.suite import Scorer, Task


class Progress(Struct, frozen=True, tag=True):
    stage: str
    done: int
    total: int
    loss: float | None = None


Report = Callable[[Progress], None]


class Subject(Struct, frozen=True):
    """An agent as a model sees it, and how its answers are judged."""

    model_path: str
    model_sha256: str
    prompt: str
    scorer: Scorer
    choices: list[str]
    adapter_path: str | None = None


class EvaluationJob(Struct, frozen=True, tag=True):
    subject: Subject
    tasks: list[Task]


class Evaluation(Struct, frozen=True, tag=True):
    correct: list[bool]
    seconds: float
    """Inference alone, without loading."""
    entropy: float
    """Mean normalised entropy of the answers: 0 if repeated samples would always agree."""
    adapter_applied: bool
    """True only once the adapter was seen to change the logits."""
    engine: str
    """The library version and the settings that affect results."""


class TrainingJob(Struct, frozen=True, tag=True):
    subject: Subject
    train: list[Task]
    held_out: list[Task]
    seed: int
    rank: int
    alpha: int
    learning_rate: float
    epochs: int
    batch_size: int
    output_path: str


class Training(Struct, frozen=True, tag=True):
    before: list[bool]
    """Each held-out task, as the subject answers it now."""
    after: list[bool]
    """The same tasks with the new adapter."""
    loss: float
    seconds: float


class PreparationJob(Struct, frozen=True, tag=True):
    """Prove that llama.cpp can run the GGUF at `path`, first making it from `weights` if given."""

    path: str
    weights: str | None = None
    quant: str = "Q8_0"


class Prepared(Struct, frozen=True, tag=True):
    pass


class Failure(Struct, frozen=True, tag=True):
    message: str


Job = EvaluationJob | TrainingJob | PreparationJob
Outcome = Evaluation | Training | Prepared
Reply = Progress | Outcome | Failure
