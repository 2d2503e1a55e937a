"""`train`, and its FedAvg run written out as a task for the peers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.task import IMAGES, Log, Task, Turn, flat
from deltasfl_book.examples import lenet
from deltasfl_core import ServerSGD, federate, load_dataset, train
from deltasfl_core.datasets import Records
from deltasfl_core.engine.network import Hyperparameters, plan_batches
from deltasfl_core.protocol.method import METHODS
from deltasfl_core.protocol.randomness import client_generators, party_key

SEED = 0
#: As the peers run it. `train` would weigh the step of a `ServerSGD` by each word's rarity.
PLAIN_FEDAVG = dataclasses.replace(
    METHODS["fedavg"], learn=lambda release, context: ServerSGD()(release, context)
)


def run(datasets: Sequence[str], method: str, settings: Mapping[str, Any]) -> list[Log]:
    """Train on each dataset, as a user would."""
    return [_log(_train(name, method=method, **settings)) for name in datasets]


def export(
    datasets: Sequence[str], settings: Mapping[str, Any]
) -> list[tuple[Task, list[np.ndarray]]]:
    """Each dataset's task, and our weights before the first round and after each."""
    return [_export(name, settings) for name in datasets]


def _train(name: str, **settings: Any) -> Any:
    if name not in IMAGES:
        return train(federate(load_dataset(name), seed=SEED), seed=SEED, **settings)
    dataset = load_dataset("fashion_mnist")
    if left_out := len(dataset) - len(dataset.test_ids) - IMAGES[name]:
        x, y, test_ids = dataset.x[left_out:], dataset.y[left_out:], dataset.test_ids - left_out
        dataset = dataclasses.replace(dataset, x=x, y=y, test_ids=test_ids)
    return train(federate(dataset, 100, seed=SEED), model=lenet(SEED), seed=SEED, **settings)


def _log(done: Any) -> Log:
    history = done.history
    columns = history.seconds - history.evaluation_seconds, history.evaluation_seconds
    return Log(*map(list, columns), list(history.test_accuracy), done.final_weights)


def _export(name: str, chosen: Mapping[str, Any]) -> tuple[Task, list[np.ndarray]]:
    done = _train(name, method=PLAIN_FEDAVG, keep_transcript=True, **chosen)
    federation, settings = done.federation, done.settings
    steps = Hyperparameters(settings.epochs, settings.batch_size, settings.learning_rate)
    groups = [client.train for client in federation.clients]
    sizes = np.array(list(map(len, groups)))
    rows = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])
    schedule = []
    for index, step in enumerate(done.transcript):
        ids, turns = step.client_ids.tolist(), []
        rngs = client_generators(party_key(SEED, "clients"), index, ids)
        for k, rng in zip(ids, rngs, strict=True):
            order, edges, _ = plan_batches(sizes[[k]], steps, [rng])
            turns.append(Turn(rows[k][order], edges, int(sizes[k])))
        schedule.append(turns)
    scored = [_join([c.validation for c in federation.clients]), _join([federation.test])]
    start = done.transcript[0].weights
    weights = [*(flat(step.weights) for step in done.transcript), done.final_weights]
    return Task(name, *_join(groups), scored, start, steps.learning_rate, schedule), weights


def _join(groups: Sequence[Records]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate([g.x for g in groups]), np.concatenate([g.y for g in groups])
