"""What a worker is asked and what it answers. Plain data, so a job can run anywhere."""

from collections.abc import Callable

from msgspec import Struct

from swarmd.schema.policy import Method
from swarmd.schema.suite import Scoring, Task


class Progress(Struct, frozen=True, tag=True):
    stage: str
    done: int
    total: int
    loss: float | None = None


class Note(Struct, frozen=True, tag=True):
    """A line for the log."""

    event: str
    facts: dict[str, str | int | float]


Report = Callable[[Progress | Note], None]


class LocalModel(Struct, frozen=True, tag=True):
    path: str
    sha256: str


class Endpoint(Struct, frozen=True, tag=True):
    """A model behind an OpenAI-compatible API. Its key is looked up where the job runs."""

    url: str
    model: str


class Program(Struct, frozen=True, tag=True):
    """An outside agent: a shell command that reads a task and prints its answer."""

    command: str


class Subject(Struct, frozen=True):
    """An agent as a model sees it, and how its answers are judged."""

    model: LocalModel | Endpoint | Program
    prompt: str
    scoring: Scoring
    choices: list[str]
    adapter_path: str | None = None
    sandbox_tools: list[str] = []
    sandbox_hidden: list[str] = []


class EvaluationJob(Struct, frozen=True, tag=True):
    subject: Subject
    tasks: list[Task]


class Evaluation(Struct, frozen=True, tag=True):
    correct: list[bool]
    seconds: float
    """Inference alone, without loading."""
    entropy: float | None
    """Mean normalised entropy: 0 if repeated answers would agree, None if it is not known."""
    adapter_applied: bool
    """True only once the adapter was seen to change the logits."""
    engine: str
    """The library version and the settings that affect results."""
    overlong: list[int] = []
    """The tasks, by index, that do not fit the model. They count as wrong."""


class DecisionJob(Struct, frozen=True, tag=True):
    """Pick one of the subject's choices for one input, as an evaluation would, and say why."""

    subject: Subject
    input: str


class Decision(Struct, frozen=True, tag=True):
    choice: str
    confidence: float | None
    reason: str


class TrainingJob(Struct, frozen=True, tag=True):
    subject: Subject
    base: LocalModel
    """The weights to train on: the serving model, or the agent's `training_base_model`."""
    train: list[Task]
    held_out: list[Task]
    seed: int
    rank: int
    alpha: int
    learning_rate: float
    epochs: int
    batch_size: int
    output_path: str
    method: Method = "lora"
    checkpoint_path: str | None = None
    """Written now and then. The same job, started again, goes on from it."""


class PreflightJob(Struct, frozen=True, tag=True):
    """Refuse a training job that could not finish, without training."""

    training: TrainingJob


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


class AdapterJob(Struct, frozen=True, tag=True):
    """Write a PEFT folder or a GGUF adapter to `output_path`, once it is seen to fit the model."""

    model: LocalModel
    source: str
    output_path: str


class AdapterFacts(Struct, frozen=True, tag=True):
    rank: int
    tensors: int
    logit_change: float
    layers: int = 0
    """How many of the model's layers it changes."""
    model_layers: int = 0
    made_for: str | None = None
    """The model that the adapter itself names."""


class Prepared(Struct, frozen=True, tag=True):
    pass


class Failure(Struct, frozen=True, tag=True):
    message: str
    overlong: bool = False


Job = EvaluationJob | DecisionJob | TrainingJob | PreflightJob | PreparationJob | AdapterJob
Outcome = Evaluation | Decision | Training | Prepared | AdapterFacts
Reply = Progress | Note | Outcome | Failure
