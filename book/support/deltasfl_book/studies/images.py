"""Fashion-MNIST with the default settings, under three models."""

import functools
from collections.abc import Callable
from typing import Any

import pandas as pd

from deltasfl_book.examples import lenet, mlp_200_200
from deltasfl_book.studies import Study
from deltasfl_core import measures
from deltasfl_core.sweeps import Row

MODELS: dict[str, Callable[[int], Any]] = {
    "LeNet": lenet,
    "200-200 network": mlp_200_200,
    "Normalised LeNet": functools.partial(lenet, normalised=True),
}


def image_curve(settings: Row, seed: int) -> pd.DataFrame:
    """Give a row for each round, from 1. The last also has the kept model's round and accuracy."""
    model = MODELS[settings["network"]](seed)
    options = {"dataset": "fashion_mnist", "method": settings["method"]}
    run = measures.run_with(options, seed, model=model)
    table = pd.DataFrame({"round": run.history["round"] + 1})
    table["latest_accuracy"] = run.history.test_accuracy
    table.loc[len(table) - 1, ["test_accuracy", "kept"]] = run.test_accuracy, run.best_round + 1
    return table


IMAGES = Study(
    "images",
    {"network": list(MODELS), "method": ["deltasfl", "fedavg"]},
    seeds=5,
    measure=image_curve,
    tolerances={"latest_accuracy": 0.1, "test_accuracy": 0.01, "kept": 30},
    check={"network": "200-200 network", "method": "fedavg"},  # The chapter runs ΔSFL itself.
)
STUDIES = [IMAGES]
