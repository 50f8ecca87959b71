"""Evaluate the same agents with swarmd, `Llama.create_chat_completion` and llama-server.

    .venv/bin/python benchmarks/evaluation.py SUITE.jsonl [--size 135M] [--quant Q8_0] ...

The suite is commit subjects with their types. llama-server must be on PATH and built for this
processor; a portable build is several times slower. Each contender has its model and adapters
loaded and warm before the clock starts, and has seen none of the agents' prompts. Run it on an
idle machine: swarmd's worker yields to everything else.
"""

import argparse
import itertools
import json
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.request import ProxyHandler, Request, build_opener

import gguf
import numpy as np
from llama_cpp import Llama, LogitsProcessorList

from swarmd.models import grading
from swarmd.models.answers import Answer
from swarmd.models.chat import Chat
from swarmd.models.cores import thread_count
from swarmd.models.engine import Model
from swarmd.models.jobs import EvaluationJob, LocalModel, Subject
from swarmd.models.pull import pull
from swarmd.models.suite_files import read_tasks
from swarmd.models.worker import Worker
from swarmd.schema import suite
from swarmd.schema.suite import Scoring, Task

TASKS_PER_AGENT = 32  # the policy's default
EXAMPLES = {"short": 0, "long": 24}  # in a prompt
SCORINGS = {"choice": Scoring("choice"), "text": Scoring("contains", max_tokens=16)}
OPENINGS = ("Classify", "Label", "Sort", "Categorise", "Tag", "Judge", "Mark", "Grade")
RANK = 8
SERVER_SETUPS = {  # what is tried; a prompt cache in RAM is no help where no prompt comes back
    "1 slot": (1, "--cache-ram", "0"),
    "4 slots, unified": (4, "--cache-ram", "0", "--kv-unified"),
    "16 slots, unified": (16, "--cache-ram", "0", "--kv-unified"),
    "32 slots, unified": (32, "--cache-ram", "0", "--kv-unified"),
    "1 slot, RAM cache": (1,),
    "4 slots": (4, "--cache-ram", "0"),
    "16 slots": (16, "--cache-ram", "0"),
}
# The setups that lead under --tune. Each slot computes the prompt anew, so long ones want one slot.
BEST_SETUPS = {
    ("short", "choice"): ("4 slots, unified", "16 slots, unified"),
    ("long", "choice"): ("1 slot", "1 slot, RAM cache"),
    ("short", "text"): ("16 slots, unified",),
    ("long", "text"): ("4 slots, unified",),
}
HTTP = build_opener(ProxyHandler({}))


class Agent(NamedTuple):
    prompt: str
    adapter: str | None
    tasks: list[Task]


class Row(NamedTuple):
    model: LocalModel
    scoring: Scoring
    choices: list[str]
    first_tokens: list[int]  # of the choices
    agents: list[Agent]

    def warming(self):
        return [Agent("Say hello.", agent.adapter, agent.tasks[:2]) for agent in self.agents]

    def request(self, agent, task):
        """The least work with which a chat API gives the answer that swarmd's scorer gets."""
        messages = [
            {"role": "system", "content": agent.prompt},
            {"role": "user", "content": task.input},
        ]
        if self.scoring.scorer == "choice":
            limits = {"max_tokens": 1, "logit_bias": dict.fromkeys(self.first_tokens, 100)}
        else:
            limits = {"max_tokens": self.scoring.max_tokens, "stop": [task.target]}
        return {"messages": messages, "temperature": 0, "top_k": 1, **limits}


def quiet(_):
    pass


def timed(run, row):
    """Tasks per second, and accuracy."""
    for agent in row.warming():
        list(run(agent))
    started = time.perf_counter()
    correct = [right for agent in row.agents for right in run(agent)]
    return len(correct) / (time.perf_counter() - started), fmean(correct)


def is_right(row, task, text, stopped_at_target):
    if row.scoring.scorer == "choice":
        return bool(text) and task.target.startswith(text)
    return stopped_at_target or grading.matches(row.scoring, task, Answer(text))


def with_swarmd(row):
    def run(agent):
        subject = Subject(row.model, agent.prompt, row.scoring, row.choices, agent.adapter)
        return worker.evaluate(EvaluationJob(subject, agent.tasks), quiet).correct

    with Worker() as worker:
        return timed(run, row)


def with_llama(row):
    """A `Llama` holds one adapter for good, and reuses what a prompt shares with the last."""

    def run(agent):
        llama = llamas[agent.adapter]
        for task in agent.tasks:
            request, written = row.request(agent, task), []
            # A reply leaves out a stop word, and does not say that it met one.
            watching = (
                {"logits_processor": LogitsProcessorList([noting(written)])}
                if "stop" in request
                else {}
            )
            reply = llama.create_chat_completion(**request, **watching)
            stopped = task.target.encode() in llama.detokenize(written)
            yield is_right(row, task, reply["choices"][0]["message"]["content"], stopped)

    def noting(written):
        def note(_, logits):
            written.append(int(logits.argmax()))
            return logits

        return note

    threads = {"n_threads": thread_count(), "n_threads_batch": thread_count()}
    llamas = {
        adapter: Llama(
            row.model.path, n_ctx=1024, flash_attn=True, lora_path=adapter, verbose=False, **threads
        )
        for adapter in {agent.adapter for agent in row.agents}
    }
    result = timed(run, row)
    for llama in llamas.values():
        llama.close()
    return result


def with_server(row, slots, *options):
    adapters = [agent.adapter for agent in row.agents if agent.adapter]

    def ask(agent, task):
        request = row.request(agent, task) | {
            "lora": [{"id": i, "scale": int(a == agent.adapter)} for i, a in enumerate(adapters)],
            "samplers": ["top_k"],
            "cache_prompt": True,
            "verbose": "stop" in row.request(agent, task),
        }
        headers = {"Content-Type": "application/json"}
        with HTTP.open(Request(url, json.dumps(request).encode(), headers)) as response:
            reply = json.load(response)
        stopped = reply.get("__verbose", {}).get("stop_type") == "word"
        return is_right(row, task, reply["choices"][0]["message"]["content"], stopped)

    def run(agent):
        return list(pool.map(lambda task: ask(agent, task), agent.tasks))

    # One request more than there are slots, so that none waits for the client.
    with serving(row, adapters, slots, options) as url, ThreadPoolExecutor(slots + 1) as pool:
        return timed(run, row)


@contextmanager
def serving(row, adapters, slots, options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        *("llama-server", "--model", row.model.path, "--port", port, "--parallel", slots),
        *("--ctx-size", 1024 * slots, "--threads", thread_count(), "--flash-attn", "on"),
        *("--lora", ",".join(adapters), "--lora-init-without-apply", "--log-disable", *options),
    ]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **silent) as server:
        try:
            while not is_up(f"http://127.0.0.1:{port}/health"):
                if server.poll() is not None:
                    raise SystemExit(f"this failed: {' '.join(server.args)}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/v1/chat/completions"
        finally:
            server.kill()


def is_up(url):
    with suppress(OSError), HTTP.open(url):
        return True
    return False


def write_adapter(model_path, path, seed):
    """Random, with the shape and cost of a trained one."""
    random = np.random.default_rng(seed)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 2 * RANK)
    for tensor in gguf.GGUFReader(model_path).tensors:
        if tensor.name.startswith("blk.") and len(tensor.shape) == 2:
            inputs, outputs = map(int, tensor.shape)
            for half, shape in {"a": (RANK, inputs), "b": (outputs, RANK)}.items():
                values = random.normal(0, 0.02, shape).astype(np.float16)
                writer.add_tensor(f"{tensor.name}.lora_{half}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make_row(tasks, size, quant, length, scorer, agents, scratch):
    stored = pull(f"HuggingFaceTB/SmolLM2-{size}-Instruct", quant=quant, report=quiet)
    parts, choices = suite.split(tasks), suite.choices(tasks)
    with closing(Model(stored.path)) as model:
        first_tokens = [Chat(model, "").answer(choice)[0] for choice in choices]
    if len(set(first_tokens)) < len(choices):
        raise SystemExit("the peers write one token, so no two targets may start with the same")
    made, request = [], f"the commit message. Answer with one word: {', '.join(choices)}."
    for number in range(agents):
        examples = suite.sample(parts.train, EXAMPLES[length], str(number))
        shown = "".join(f"\n{example.input} -> {example.target}" for example in examples)
        prompt = f"{OPENINGS[number]} {request}{shown}"
        adapter = Path(scratch, f"{size}-{number}.gguf") if number % 2 else None
        if adapter and not adapter.exists():
            write_adapter(stored.path, adapter, number)
        sample = suite.sample(parts.evaluation, TASKS_PER_AGENT, str(number))
        made.append(Agent(prompt, adapter and str(adapter), sample))
    model = LocalModel(stored.path, stored.sha256)
    return Row(model, SCORINGS[scorer], choices, first_tokens, made)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suite", type=Path)
    axes = {
        "size": ("135M", "360M"),
        "quant": ("Q8_0", "BF16"),
        "prompt": tuple(EXAMPLES),
        "answer": tuple(SCORINGS),
    }
    for name, values in axes.items():
        parser.add_argument(f"--{name}", choices=values)
    parser.add_argument("--agents", type=int, choices=range(2, len(OPENINGS) + 1, 2), default=4)
    parser.add_argument("--tune", action="store_true", help="try every llama-server setup")
    asked = parser.parse_args()
    if not shutil.which("llama-server"):
        raise SystemExit("llama-server is not on PATH; build it from llama.cpp for this processor")
    tasks = read_tasks(asked.suite, "choice")
    chosen = ([vars(asked)[name]] if vars(asked)[name] else values for name, values in axes.items())

    print(f"{asked.agents} agents of {TASKS_PER_AGENT} tasks, half with adapters")
    print(f"{'tasks/s (accuracy)':24}{'swarmd':>14}{'Llama':>14}{'llama-server':>14}  ratio")
    with TemporaryDirectory() as scratch:
        for size, quant, length, answer in itertools.product(*chosen):
            if answer == "text" and not asked.answer and (size, length) != ("135M", "short"):
                continue  # The peers take minutes over these.
            row = make_row(tasks, size, quant, length, answer, asked.agents, scratch)
            ours, llama = with_swarmd(row), with_llama(row)
            setups = SERVER_SETUPS if asked.tune else BEST_SETUPS[length, answer]
            served = {setup: with_server(row, *SERVER_SETUPS[setup]) for setup in setups}
            best = max(served, key=served.get)
            results = (ours, llama, served[best])
            cells = "".join(f"{f'{rate:.1f} ({accuracy:.2f})':>14}" for rate, accuracy in results)
            ratio = ours[0] / max(llama[0], served[best][0])
            label = f"{size} {quant} {length} {answer}"
            print(f"{label:24}{cells}  {ratio:4.1f}x  {best}", flush=True)
            if asked.tune:
                print(
                    "    " + "; ".join(f"{name}: {rate:.1f}" for name, (rate, _) in served.items())
                )


if __name__ == "__main__":
    main()
