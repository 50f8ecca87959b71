"""Time LoRA training beside transformers' `Trainer` with PEFT in bf16, on the CPU.

    .venv/bin/python benchmarks/training.py TASKS.jsonl [--model 135M] [--prompt short] [--steps 24]

Each contender runs in a process of its own. Both get the same weights, tokens, batches, first
LoRA values, optimiser and schedule, and both learn the whole answer against the whole vocabulary,
as swarmd does for the `exact` scorer. The peer pads each batch to its longest example.

Speed leaves out loading and the first two steps. Memory is the process's peak resident size, which
for swarmd also covers scoring a task on the Q8_0 serving model before and after. Loss is the mean
over the later half of the steps; in a first epoch every batch is new, so it is on unseen tasks.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from swarmd.models.cores import thread_count
from swarmd.models.jobs import LocalModel, Note, Subject, TrainingJob
from swarmd.models.pull import BEST, pull
from swarmd.models.suite_files import read_tasks
from swarmd.schema import suite

MODELS = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")}
SHORT = "Classify the commit message as {choices}. Answer with one word."
LONG = (
    "You sort the commits of a large software project for its release notes. Each message that "
    "you are shown is the subject line of one commit, written by a contributor, with its prefix "
    "removed. Decide what kind of change it describes. Think about what a user of the project "
    "would notice: new behaviour, behaviour that was wrong and is now right, a change to the "
    "written guides, or a change that only affects how the project checks itself. Names of files, "
    "options and functions often appear between backticks, and may hint at the area. A message "
    "may be terse, may lack a verb, and may mention an issue by its number. If it seems to be of "
    "two kinds, choose the one that matters more to someone who is deciding whether to upgrade. "
    "Never explain your choice and never add punctuation. " + SHORT
)
PROMPTS = {"short": SHORT, "long": LONG}
BATCH, WARM_STEPS = 8, 2


def peak_mb():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def batches_of(job):
    from swarmd.models.engine import Model
    from swarmd.models.fitting import draw_batches
    from swarmd.models.training import examples_for

    examples, _ = examples_for(Model(job.subject.model.path), job)
    batches = draw_batches(examples, job)
    return [[(example.question, example.answer) for example in batch] for batch in batches]


def swarmd(job):
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # As in swarmd's worker.
    from swarmd.models.engine import Model
    from swarmd.models.training import train

    steps = []

    def report(news):
        if not isinstance(news, Note) and news.loss is not None:
            steps.append((time.perf_counter(), news.loss))

    train(Model(job.subject.model.path), job, report)
    return steps, peak_mb()


def trainer(job, weights, batches, rates):
    import peft
    import torch
    import transformers

    from swarmd.models.network import import_bitsandbytes

    import_bitsandbytes()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(thread_count())
    network = transformers.AutoModelForCausalLM.from_pretrained(weights, dtype=torch.bfloat16)
    network.config.use_cache = False
    torch.manual_seed(job.seed)
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", r=job.rank, lora_alpha=job.alpha, target_modules="all-linear"
    )
    network = peft.get_peft_model(network, lora)
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(trained, job.learning_rate, weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, rates.__getitem__)
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights)
    steps = []

    class Watcher(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            if "loss" in logs:
                steps.append((time.perf_counter(), float(logs["loss"])))

    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            per_device_train_batch_size=job.batch_size,
            num_train_epochs=1,
            train_sampling_strategy="sequential",
            bf16=True,
            use_cpu=True,
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
        )
        run = transformers.Trainer(
            network,
            arguments,
            transformers.DataCollatorForSeq2Seq(tokenizer),
            [
                {"input_ids": question + answer, "labels": [-100] * len(question) + answer}
                for batch in batches
                for question, answer in batch
            ],
            callbacks=[Watcher()],
            optimizers=(optimiser, schedule),
        )
        run.remove_callback(transformers.PrinterCallback)
        run.train()
    return steps, peak_mb()


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def figures(steps, memory):
    times, losses = zip(*steps, strict=True)
    speed = BATCH * (len(times) - WARM_STEPS) / (times[-1] - times[WARM_STEPS - 1])
    return speed, memory, statistics.fmean(losses[len(losses) // 2 :])


def compare(size, prompt, tasks, options, output):
    from huggingface_hub import snapshot_download

    from swarmd.models.fitting import rate_share

    pulled = (pull(MODELS[size] + suffix, report=lambda _: None) for suffix in ("", BEST))
    serving, base = (LocalModel(model.path, model.sha256) for model in pulled)
    weights = snapshot_download(MODELS[size], allow_patterns=["*.json", "model.safetensors"])
    parts, text = (
        suite.split(tasks),
        PROMPTS[prompt].format(choices=", ".join(suite.choices(tasks))),
    )
    count = options.steps or STEPS[size, prompt]
    train = suite.sample(parts.train, count * BATCH, str(options.seed))
    if len(train) < count * BATCH:
        raise SystemExit(f"the suite has too few training tasks for {count} steps; lower --steps")
    subject = Subject(serving, text, suite.Scoring("exact"), [])
    job = TrainingJob(
        subject, base, train, parts.held_out[:1], options.seed, 8, 16, 1e-3, 1, BATCH, output,
        options.method,
    )  # fmt: skip
    batches = batches_of(job)
    length = statistics.fmean(len(q) + len(a) for batch in batches for q, a in batch)
    rates = [rate_share(step, count) for step in range(count + 1)]
    peer = figures(*apart(trainer, job, weights, batches, rates))
    ours = figures(*apart(swarmd, job))
    print(f"{size}, {prompt} prompt: {length:.0f} tokens an example, {count} steps of {BATCH}")
    for name, (speed, memory, loss) in {"Trainer": peer, "swarmd": ours}.items():
        print(
            f"  {name:8}{speed:7.2f} examples/s {speed / peer[0]:5.1f}x"
            f"{memory:8.0f} MB {memory / peer[1]:5.2f}x    loss {loss:.3f}",
            flush=True,
        )


STEPS = {("135M", "short"): 24, ("135M", "long"): 12, ("360M", "short"): 16, ("360M", "long"): 8}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suite", type=Path, help="a suite file whose targets are a few labels")
    parser.add_argument("--model", choices=MODELS)
    parser.add_argument("--prompt", choices=PROMPTS)
    parser.add_argument("--method", choices=("lora", "qlora"), default="lora", help="swarmd's")
    parser.add_argument("--steps", type=int, choices=range(WARM_STEPS + 1, 10_000), metavar="N")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    os.environ["SWARMD_DEVICE"] = "cpu"
    tasks = read_tasks(options.suite, "choice")
    with tempfile.TemporaryDirectory() as scratch:
        for size, prompt in STEPS:
            if options.model in (None, size) and options.prompt in (None, prompt):
                compare(size, prompt, tasks, options, f"{scratch}/adapter.gguf")


if __name__ == "__main__":
    main()
