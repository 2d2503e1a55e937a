"""All that passes between the parties. A party knows its set-up and its messages, no more."""

from dataclasses import dataclass

import numpy as np


def fedavg_shares(num_records: np.ndarray) -> np.ndarray:
    """FedAvg's weights: each client's share of the round's records."""
    return (num_records / num_records.sum()).astype(np.float32)


@dataclass(frozen=True)
class Broadcast:
    """Server to clients, steps 1 and 10: the model's trainable weights as one flat vector."""

    weights: np.ndarray


@dataclass(frozen=True)
class Updates:
    """Clients to analyst, step 3: a row per client.

    Attributes:
        client_ids: Who sent each row.
        deltas: Each client's weights after training minus its weights before, flat. A client
            that sent nothing, or something of another shape, has a row of NaN.
        num_records: How many training records stand behind each row.
    """

    client_ids: np.ndarray
    deltas: np.ndarray
    num_records: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        """Each row's weight in FedAvg's sum."""
        return fedavg_shares(self.num_records)

    def only(self, kept: np.ndarray) -> "Updates":
        """The rows that a mask or a list of positions picks."""
        return Updates(self.client_ids[kept], self.deltas[kept], self.num_records[kept])


@dataclass(frozen=True)
class InferredData:
    """Analyst to server, step 8: features, soft labels (probabilities) and sample weights."""

    x: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray


@dataclass(frozen=True)
class SummedUpdate:
    """What the server gets in place of inferred data, in the baselines that reveal only a sum."""

    delta: np.ndarray


@dataclass(frozen=True)
class Score:
    """Clients to server, step 10: how many validation records the model gets right."""

    correct: int
    total: int

    @property
    def accuracy(self) -> float:
        """The share that is right, or NaN where no client holds a validation record."""
        return self.correct / self.total if self.total else float("nan")


Release = InferredData | SummedUpdate | Updates
"""What reaches the server in a round. Under ΔSFL it is always `InferredData`."""
