"""The measures of the privacy studies: each trains a run, or takes a gradient, and attacks it."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import spectral_clustering

from deltasfl_book.fixed_noise import FIXED_NOISE
from deltasfl_book.hard_cases import CASES, extended
from deltasfl_core.attacks import audit, reconstruct, scoring, views
from deltasfl_core.attacks.inference import logit_shift
from deltasfl_core.datasets import Records, federate
from deltasfl_core.engine.dlg import invert_gradient
from deltasfl_core.engine.first_layer import first_layer
from deltasfl_core.measures import cached_dataset
from deltasfl_core.protocol.clients import as_training_data
from deltasfl_core.protocol.messages import InferredData
from deltasfl_core.runs.run import Run
from deltasfl_core.runs.training import train

_BATCHES = 3
_NOT_FOR_TRAINING = ("variant", "attacks", "observers", "rounds_attacked")


def audited(settings: Mapping[str, Any], seed: int) -> pd.DataFrame:
    """A run's audit, accuracy and `noise`, with a row for each observer.

    `observers` and `attacks` narrow the audit, as words with spaces between. `rounds_attacked`
    narrows it to that many rounds, evenly spread from the first to the last.
    """
    run = _run(settings, seed)
    narrowed = {k: settings[k].split() for k in ("observers", "attacks") if k in settings}
    count = len(run.history)
    rounds = np.linspace(0, count - 1, settings.get("rounds_attacked", count)).round().astype(int)
    table = audit(run, rounds=rounds, progress=False, **narrowed)
    table = table.drop(columns="verdict", errors="ignore")
    table = table.rename(columns={"rounds": "rounds_audited"}).reset_index()
    return table.assign(
        start_accuracy=run.start_accuracy,
        test_accuracy=run.test_accuracy,
        noise_used=run.settings.noise if "guard" in run.stages.defences else np.nan,
    )


def redrawn(settings: Mapping[str, Any], seed: int) -> dict[str, float]:
    """The default's accuracy on this seed's split and start, under another `draw` of the noise."""
    federation = federate(cached_dataset(settings["dataset"]), seed=seed)
    run = train(federation, schedule_seed=seed, seed=1000 + 10 * seed + settings["draw"])
    return {"test_accuracy": run.test_accuracy}


def profiles(settings: Mapping[str, Any], seed: int) -> dict[str, float]:
    """How much of the variance in the communities' label mixes the server can explain.

    Its guesses are matched to the communities as well as they can be, which flatters it. Random
    pools show by how much.
    """
    run = _run(settings, seed)
    view, guessed, true = views.view_of(run, "server", range(len(run.history))), [], []
    for seen in view.observations:
        step = run.transcript[seen.round]
        assert step.inferred and step.blur
        groups = [step.notes.used[step.blur.first == c] for c in np.unique(step.blur.first)]
        labels = [np.concatenate([run.federation.clients[k].train.y for k in g]) for g in groups]
        mixes = scoring.label_mixes(labels, run.federation.num_classes)
        guesses = guess_profiles(view, seen.weights, step.inferred)
        guesses = np.resize(guesses, (max(len(guesses), len(mixes)), mixes.shape[1]))
        guessed.append(guesses[linear_sum_assignment(mixes @ guesses.T, maximize=True)[1]])
        true.append(mixes)
    correlation = scoring.agreement(np.vstack(guessed), np.vstack(true))
    return {"explained": max(correlation, 0) ** 2, "pools": run.history.pools.mean()}


def guess_profiles(view: views.View, weights: np.ndarray, data: InferredData) -> np.ndarray:
    """Sort one round's shuffled inferred rows back into pools, and give their logit shifts."""
    # Each record is released twice, with a positive and a negative weight.
    flat = np.ascontiguousarray(data.x.reshape(len(data.x), -1))
    _, first, copies = np.unique(flat.view(f"V{flat[0].nbytes}")[:, 0], True, True)
    rows = flat[first]
    count, pools = -(-len(data.x) // (2 * view.settings.dummy_records)), np.zeros(len(rows), int)
    if count > 1:
        if (layer := first_layer(view.network)) and layer.is_wide:
            known = np.linalg.qr(layer.of(weights)[:-1])[0]
            rows = rows - rows @ known @ known.T
        rows = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30)
        pools = spectral_clustering(np.square(rows @ rows.T), n_clusters=count, random_state=0)
    shifts = []
    for pool in np.unique(pools):
        alone = (
            data.sample_weight * (pools[copies] == pool) * view.settings.learning_rate / len(data.x)
        )
        delta = -view.network.weighted_gradient(weights, data.x, data.y, alone)
        shifts.append(logit_shift(view, weights, delta))
    return np.array(shifts)


def batches(settings: Mapping[str, Any], seed: int) -> Iterator[dict[str, Any]]:
    """What plain DLG and `reconstruct` recover from the gradient of a batch of `size` records."""
    fedavg = {"method": "fedavg", "guard": False, "rounds": 1}
    run = _run({"dataset": settings["dataset"], **fedavg}, seed)
    federation, size = run.federation, settings["size"]
    records, rng = Records.join([c.train for c in federation.clients]), np.random.default_rng(seed)
    for _ in range(_BATCHES):
        batch = records.take(rng.choice(len(records), size, replace=False))
        gradient = batch_gradient(run, batch)
        attacks = {"audit": lambda g: reconstruct(run.model, g, size, federation.public.x)}
        if settings.get("dlg"):
            attacks["dlg"] = lambda g: invert_gradient(run.model, g, size, seed=seed).x
        for name, attack in attacks.items():
            began = time.perf_counter()
            guesses = attack(gradient)
            seconds = time.perf_counter() - began
            found = scoring.recovered(guesses, np.concatenate([batch.x, federation.test.x]))
            shares = {"recovered": found[:size].mean(), "recovered_control": found[size:].mean()}
            yield {"attack": name, **shares, "seconds": seconds}


def batch_gradient(run: Run, batch: Records) -> list[np.ndarray]:
    """The gradient of the kept model's cross-entropy on a batch."""
    network = run.network
    parts = list(map(keras.ops.convert_to_tensor, network.split(run.weights)))
    gradient, _ = network.gradient(parts, as_training_data([batch], run.setup.class_weights))
    return [part.numpy() for part in gradient]


def separation(settings: Mapping[str, Any], seed: int) -> dict[str, float]:
    """What the server and the analyst know of each other's holdings, and of real records."""
    run = _run(settings, seed)
    server, replica = views.server_weights(run), views.analyst_weights(run)
    x, predict = run.federation.test.x, run.network.predict
    same = predict(server[-1], x).argmax(axis=1) == predict(replica[-1], x).argmax(axis=1)
    cosines = []
    for t, step in enumerate(run.transcript):
        if step.updates:
            real, own = step.updates.shares @ step.updates.deltas, server[t + 1] - server[t]
            cosines.append(real @ own / (np.linalg.norm(real) * np.linalg.norm(own)))
    rows = np.concatenate([step.inferred.x for step in run.transcript if step.inferred])
    real = np.concatenate([client.train.x for client in run.federation.clients])
    matched = scoring.recovered(rows, np.concatenate([real, x]))
    return {
        "replica_agreement": same.mean(),
        "update_cosine": float(np.mean(cosines)),
        "inferred_are_real": matched[: len(real)].mean(),
        "inferred_control": matched[len(real) :].mean(),
    }


def _run(settings: Mapping[str, Any], seed: int) -> Run:
    """Train. `case` and `strength` pick one of `CASES`, and `variant` is only a name."""
    options = {name: value for name, value in settings.items() if name not in _NOT_FOR_TRAINING}
    dataset = cached_dataset(options.pop("dataset"))
    federation = federate(dataset, options.pop("num_clients", None), seed=seed)
    options["federation"] = federation
    if options.get("method") == "fixed_noise":
        options["method"] = FIXED_NOISE
    if case := options.pop("case", None):
        options |= CASES[case](federation, seed, options.pop("strength"))
    if "first_rounds" in options:
        return extended(**options, seed=seed)
    return train(**options, seed=seed, keep_transcript=True)
