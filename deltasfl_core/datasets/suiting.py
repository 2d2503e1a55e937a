"""Settings of `train` that suit a kind of data. They are read off the public or test records."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from deltasfl_core.datasets.records import Federation

_WIDE, _SPARSE = 200, 0.1  # features, and the share of them that is not zero


def has_words(federation: Federation) -> bool:
    """Whether the records are wide and sparse, so that a rare word gives its owner away."""
    x = (federation.public or federation.test).x[:256]
    return x.ndim == 2 and x.shape[1] >= _WIDE and bool(np.count_nonzero(x) <= _SPARSE * x.size)


def for_words(federation: Federation, own_model: bool, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """For words: the guard's settings, and those of a linear model, which bears the noise best.

    The noise grows with the features a record, and long records take shorter steps. Errors that are
    far below their clip waste the noise, so the clip is low, but less so for an untrained model.
    Noise in the weights grows with all the steps together, so a longer run clips harder, and fewer
    clients take larger batches. A record's error shrinks less in those, so they need more noise.
    """
    if not has_words(federation):
        return {}
    x, clients = (federation.public or federation.test).x[:256], federation.clients
    records = sum(len(client.train) for client in clients)
    noise = float(np.clip(0.53 * (x.shape[1] / records) ** 0.25, 0.4, 0.7))
    linear: dict[str, Any] = {}
    if not (own_model or chosen.get("hidden_units")):
        rate = round(min(4, 70 / (1 + float(np.square(x).sum()) / len(x))), 2)
        linear = {"rounds": 40, "epochs": 3, "learning_rate": rate}
        length = math.prod(chosen.get(name, usual) / usual for name, usual in linear.items())
        fewer = max(1, 100 / len(clients))
        noise *= min(fewer**0.2, 1.25)
        linear |= {"error_clip": 0.2 / max(1, length), "batch_size": round(32 * fewer)}
        linear |= {"hidden_units": 0, "pretrain_epochs": 5, "metric_tolerance": 0.03}
    if "epsilon" in chosen:  # A noise that follows the number of records would show it.
        return linear
    return {"noise": round(noise, 2), "error_clip": 0.5 if own_model else 0.25} | linear


def for_few_clients(num_clients: int, size: float, step: float) -> dict[str, Any]:
    """The guard's `error_clip`, given a client's mean `size` and `learning_rate` times `epochs`.

    Under 50 clients, each takes so many batches a round that noise sized for them all drowns the
    model. A lower clip lowers the noise with it.
    """
    excess = step / 0.4 * min(size / 32, 50 / num_clients) if num_clients < 50 else 1
    return {"error_clip": round(float(np.clip(excess, 1, 100)) ** -0.5, 2)}


def for_many_classes(
    federation: Federation, rounds: int, epochs: int, learning_rate: float
) -> dict[str, Any]:
    """More and longer steps than these, which the default model needs past ten classes.

    The learning rate rises to 1, or to 20/λ if that is less, where λ is the largest eigenvalue of
    the public records' second moment: a higher one would make SGD unstable.
    """
    share, x = min((federation.num_classes - 10) / 15, 1), federation.public.x[:256]
    if share <= 0:
        return {}
    eigenvalue = np.linalg.norm(x.reshape(len(x), -1), 2) ** 2 / len(x) if len(x) else 40
    raised = max(20 / max(float(eigenvalue), 20) - learning_rate, 0)
    return {
        "rounds": round(rounds * (1 + share)),
        "epochs": round(epochs * (1 + share)),
        "learning_rate": round(learning_rate + share * raised, 2),
    }
