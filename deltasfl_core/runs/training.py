"""`train`, and below it the set-up: the keys, the pre-training, and the parties' places."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from deltasfl_core.checks import check_choice, check_count, check_number
from deltasfl_core.clusters import Cluster, check_training_on, connect
from deltasfl_core.datasets import Client, Federation, Records
from deltasfl_core.engine import models
from deltasfl_core.engine.network import Hyperparameters, Network
from deltasfl_core.protocol.analyst import Analyst
from deltasfl_core.protocol.clients import Clients, Tamper, as_training_data
from deltasfl_core.protocol.context import Setup, State
from deltasfl_core.protocol.loop import RoundResult, run_round
from deltasfl_core.protocol.method import Method
from deltasfl_core.protocol.randomness import generator, party_key
from deltasfl_core.protocol.sampler import Available, Schedule
from deltasfl_core.protocol.server import Server
from deltasfl_core.protocol.settings import Settings
from deltasfl_core.runs import limits, options
from deltasfl_core.runs.callbacks import History, Transcript
from deltasfl_core.runs.checkpoints import Checkpoints, array_digest, model_digest
from deltasfl_core.runs.run import Run

_STAND_INS = 32


# Idle BLAS threads spin, and would take the cores from TensorFlow.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def train(
    federation: Federation,
    method: str | Method = "deltasfl",
    *,
    model: Any = None,
    seed: int | None = None,
    schedule_seed: int | None = None,
    keep_transcript: bool = False,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    callbacks: Iterable[Callable[[RoundResult], Any]] = (),
    tamper: Tamper | None = None,
    available: Available | None = None,
    cluster: Cluster = None,
    progress: bool = False,
    **chosen: Any,
) -> Run:
    """Train a model on a federation.

    Args:
        federation: What `federate` returned.
        method: A `Method`, "deltasfl", or a baseline: "fedavg", "secure_sum" (the server sees only
            FedAvg's sum), "noisy_sum" (that sum with the guard, and no DLG) or "random_pools"
            (ΔSFL with its pools drawn at random).
        model: A Keras model with logits out, or the path of a `.keras` file. It is the starting
            checkpoint, and is never changed. The default has one hidden ReLU layer, or none.
        seed: Gives every method the same start and schedule. Without it, all randomness comes
            from the operating system.
        schedule_seed: Fixes only the start and the schedule, so that methods can be paired while
            the noise stays unpredictable.
        keep_transcript: Record what each party was sent, for `audit`.
        checkpoint_dir: Save there after every round, and resume from there if it holds this run.
            Settings that you leave out then come from the checkpoint, but `guard=False` and a
            `noise` below both 0.1 and the default must be repeated.
        callbacks: Functions that are called with each round's `RoundResult`.
        tamper: Simulates faulty clients. `tamper(round, client, update)` returns the flat update
            that the client sends. A client that fails returns `None`, or raises `ConnectionError`,
            `TimeoutError` or `RuntimeError`. Any other exception stops the run.
        available: Simulates churn. `available(round)` gives True or False for each client: whether
            it can be drawn to train. Under the guard, a round with too few records waits.
        cluster: Run the server, the analyst and the clients on different Dask workers: a
            `distributed.Client`, a scheduler's address, or a number of local workers, at least 3.
        progress: Show a progress bar.
        **chosen: Any of the `Settings`, such as `rounds`, `clients_per_round` or `guard`.

    Example:
        >>> federation = federate(load_dataset("digits"), seed=0)
        >>> train(federation, rounds=20, seed=0).test_accuracy
    """
    if not isinstance(federation, Federation):
        raise ValueError(f"Train on federate(dataset), not on a {type(federation).__name__}.")
    check_training_on(cluster, keep_transcript)
    callbacks = list(callbacks) if isinstance(callbacks, Iterable) else callbacks
    if not isinstance(callbacks, list) or not all(map(callable, callbacks)):
        raise ValueError("callbacks must be a list of functions that take a round's result.")
    name, own_model = str(method), model is not None
    sizes = np.array([len(client.train) for client in federation.clients])

    with contextlib.ExitStack() as opened:
        store = Checkpoints(checkpoint_dir, federation, opened)
        stored = store.settings_of(name)
        method, settings = options.choose(federation, method, chosen, stored, own_model)
        network, given = models.network_for(model, federation, settings.hidden_units)
        limits.check_fits(network, method, settings, sizes, keep_transcript)
        if checkpoint_dir is not None:
            identity = {"seed given": seed is not None, "model": model_digest(network, given)}
            store.resume(settings, keep_transcript, method=name, **identity)
        keys = party_keys(seed, schedule_seed, federation.clients, store.states)
        rng = generator(keys["start"], 0)
        first = models.random_weights(network, rng) if given is None else given
        setup = prepare(federation, settings, network, first, own_model, rng)
        limits.check_stable(setup.checkpoint, first, settings, "in pre-training")
        schedule = Schedule(setup, method.sample, keys["sampler"], available)

        placing = parties(setup, method, keys, federation.clients, tamper, cluster)
        server, clients, analyst = opened.enter_context(placing)
        lasting = {name: key for name, key in keys.items() if name not in ("clients", "noise")}
        if not store.attach(lasting, {"server": server, "analyst": analyst}):
            server.review(getattr(clients.score(server.broadcast()), settings.metric), -1)

        history = History(setup, federation, first, store.history)
        transcript = Transcript(setup)
        recording = [transcript] if keep_transcript else []
        everyone: list[Any] = [history, *recording, *callbacks, store]
        rounds = () if history.is_at_target else range(len(history.rows), settings.rounds)
        for t in tqdm(rounds, desc=name, unit="round", disable=not progress):
            result = run_round(t, schedule, server, clients, analyst, store.log_answer)
            for callback in everyone:
                callback(result)
            if result.stop:
                break
            del result  # or two rounds' updates would be in memory at once
        kept = server.state()

    return Run(
        federation=federation,
        method=name,
        stages=method,
        setup=setup,
        history=history.table(method.min_records),
        transcript=tuple(transcript.rounds),
        weights=kept["best_weights"],
        final_weights=kept["weights"],
        best_round=kept["best_round"],
        start_accuracy=history.test.score(setup.checkpoint).accuracy,
        test_score=history.test.score(kept["best_weights"]),
    )


def party_keys(
    seed: int | None,
    schedule_seed: int | None,
    clients: Sequence[Client],
    stored: Mapping[str, State],
) -> dict[str, int]:
    """Each party's key: the one that it has stored in a checkpoint, or else a new one.

    The clients have two, for shuffling and for "noise", which are never stored. So without a seed
    their masks and noise never repeat. With one, these depend on the records too: the seed alone
    does not give them away, and a run on other records has others.
    """
    for name, value in {"seed": seed, "schedule_seed": schedule_seed}.items():
        check_count(name, 0 if value is None else value, low=0)
    seeds = dict.fromkeys(("start", "sampler", "clients", "noise", "analyst", "server"), seed)
    if schedule_seed is not None:
        seeds |= dict.fromkeys(["start", "sampler"], schedule_seed)
    fresh = {name: party_key(value, name) for name, value in seeds.items()}
    if seed is not None:
        records = array_digest(a for client in clients for a in (client.train.x, client.train.y))
        fresh["noise"] = party_key(seed, records)
    keys = fresh | {name: int(stored[name]["key"]) for name in stored if name != "clients"}
    if any(keys[name] != fresh[name] for name in keys if seeds[name] is not None):
        raise ValueError(
            "The checkpoint belongs to a run with another seed. Resume with that seed, or use a "
            "new folder."
        )
    return keys


def prepare(
    federation: Federation,
    settings: Settings,
    network: Network,
    weights: np.ndarray,
    own_model: bool,
    rng: np.random.Generator,
) -> Setup:
    """Pre-train `weights` on the public records, and gather what every party is told."""
    public, class_weights = federation.public, _class_weights(federation, settings)
    if settings.pretrain_epochs:
        steps = settings.pretrain_epochs, settings.batch_size, settings.learning_rate
        data, rows = as_training_data([public], class_weights), [np.arange(len(public))]
        weights = weights + network.sgd(weights, data, rows, Hyperparameters(*steps), [rng])[0]
    if not len(public):
        public = _stand_ins(federation, settings, rng)
    is_secret = settings.epsilon is not None and settings.privacy_unit == "client"
    sizes = np.array([1 if is_secret else len(client.train) for client in federation.clients])
    return Setup(network, settings, weights, public, class_weights, sizes, own_model)


def _class_weights(federation: Federation, settings: Settings) -> np.ndarray:
    names, chosen = federation.dataset.class_names, settings.class_weight
    if chosen == "balanced":
        labels = np.concatenate([client.train.y for client in federation.clients])
        counts = np.bincount(labels, minlength=len(names))
        return len(labels) / np.count_nonzero(counts) / np.where(counts, counts, np.inf)
    weights = np.ones(len(names))
    for name, weight in ({} if isinstance(chosen, str) else chosen).items():
        check_choice("Each class in class_weight", str(name), names)
        check_number(f"The weight of class {name!r}", weight, 0, 1e6)
        weights[names.index(str(name))] = weight
    return weights


def _stand_ins(federation: Federation, settings: Settings, rng: np.random.Generator) -> Records:
    """Random records in place of public ones.

    The guard's noise follows their norm, so they get the clients' root mean square feature. Under
    `epsilon` not even that one number may be used.
    """
    x = rng.standard_normal((_STAND_INS, *federation.test.x.shape[1:]), np.float32)
    if settings.epsilon is None:
        x *= np.sqrt(np.mean([np.square(c.train.x).mean() for c in federation.clients]))
    return Records(x, rng.integers(federation.num_classes, size=len(x)), np.full(len(x), -1))


@contextlib.contextmanager
def parties(
    setup: Setup,
    method: Method,
    keys: Mapping[str, int],
    clients: Sequence[Client],
    tamper: Tamper | None,
    cluster: Cluster,
) -> Iterator[tuple[Any, Any, Any]]:
    """The server, the clients and the analyst: in this process, or on a cluster's workers."""
    server = partial(Server, setup, method, keys["server"])
    cohort = partial(Clients, setup, method, (keys["clients"], keys["noise"]), tamper=tamper)
    analyst = partial(Analyst, setup, method, keys["analyst"])
    if cluster is None:
        yield server(), cohort(dict(enumerate(clients))), analyst()
        return
    from deltasfl_core.remote.parties import on_workers

    with connect(cluster) as dask, on_workers(dask, server, cohort, analyst, clients) as placed:
        yield placed
