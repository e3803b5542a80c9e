"""The requests that time a server's decode step and collect its logprobs."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .server import BATCHES, Failed, Server

# vLLM gives only small batches to its own kernels, so a longer prompt would not show their rounding.
PROMPT_TOKENS = 32
SCORED_PROMPTS = 12
VOCABULARY = range(1000, 30000)  # ordinary tokens in most models
FIRST_STEPS, TIMED_STEPS, ROUNDS = 16, 192, 3
FULL_BATCH_STEP = 32  # by this step all of a batch's prompts are decoding
PREFILL_PROMPTS, PREFILL_TOKENS = 4, 1000


def complete(
    server: Server, seeds: range, tokens: int, dp_rank: int = 0, length: int = PROMPT_TOKENS, **options: Any
) -> Any:
    """One batch, with a random prompt of `length` tokens for each seed."""
    prompts = [random.Random(seed).choices(VOCABULARY, k=length) for seed in seeds]
    body = {"prompt": prompts, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, **options}
    return server.request("/v1/completions", body, dp_rank)["choices"]


def seconds_to_decode(server: Server, dp: int, batch: int, steps: int) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(dp) as pool:
        list(pool.map(lambda rank: complete(server, range(batch), steps, rank), range(dp)))
    return time.perf_counter() - started


def time_step(server: Server, dp: int, batch: int) -> float:
    """Subtracting a short request removes the prefill and the server's own overhead."""
    short = seconds_to_decode(server, dp, batch, FIRST_STEPS)
    long = seconds_to_decode(server, dp, batch, FIRST_STEPS + TIMED_STEPS)
    return (long - short) / TIMED_STEPS * 1e6


def time_prefill(server: Server) -> float:
    started = time.perf_counter()
    complete(server, range(PREFILL_PROMPTS), 1, length=PREFILL_TOKENS)
    return (time.perf_counter() - started) * 1e3


def time_graph(server: Server, dp: int, batch: int) -> list[float]:
    if dp > 1:
        time.sleep(1)  # data-parallel ranks run empty steps for a while, until they agree that all are idle
    server.call_workers("time_a_coming_step")
    seconds_to_decode(server, dp, batch, 2 * FULL_BATCH_STEP)
    ranks = server.call_workers("graph_times")
    if not all(ranks):
        raise Failed("the server replayed no CUDA graph")
    return [max(times) for times in zip(*ranks, strict=True)]


def prompt_logprobs(server: Server, seed: int) -> list[float]:
    (choice,) = complete(server, range(seed, seed + 1), 1, prompt_logprobs=0)
    return [entry["logprob"] for token in choice["prompt_logprobs"][1:] for entry in token.values()]


def is_batch_invariant(server: Server) -> bool:
    """Whether the tokens generated for one prompt have equal logprobs in every size of batch."""
    first = (complete(server, range(batch), FIRST_STEPS, logprobs=0)[0] for batch in BATCHES)
    return len({tuple(choice["logprobs"]["token_logprobs"]) for choice in first}) == 1


def warm_up(server: Server, dp: int) -> None:
    """Has the server compile and load every kernel that `measure` needs."""
    for batch in BATCHES:
        seconds_to_decode(server, dp, batch, FIRST_STEPS)
    time_prefill(server)
    prompt_logprobs(server, 0)
    is_batch_invariant(server)


def measure(server: Server, dp: int) -> dict[str, Any]:
    server.call_workers("end_warm_up")
    steps, graphs = {}, {}
    for batch in BATCHES:
        steps[batch] = [time_step(server, dp, batch) for _ in range(ROUNDS)]
        graphs[batch] = time_graph(server, dp, batch)
    return {
        "step_us": steps,
        "graph_us": graphs,
        "prefill_ms": [time_prefill(server) for _ in range(ROUNDS)],
        "logprobs": [value for seed in range(SCORED_PROMPTS) for value in prompt_logprobs(server, seed)],
        "batch_invariant": is_batch_invariant(server),
    }
