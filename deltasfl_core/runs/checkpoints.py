"""Checkpoints: a file per party, none of which holds a client's update or a record.

A round's files are written first, and `checkpoint.json` is then replaced to point at them. So a
run that is killed at any moment leaves one whole round to resume from.
"""

import dataclasses
import hashlib
import json
import os
import re
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from deltasfl_core.datasets import Federation
from deltasfl_core.engine.network import Network
from deltasfl_core.protocol.context import State
from deltasfl_core.protocol.loop import RoundResult
from deltasfl_core.protocol.settings import Settings
from deltasfl_core.storage import locked, read_versioned, replacing, write_versioned

VERSION = 3
_INDEX, _HISTORY = "checkpoint.json", "history.jsonl"
_STATE_FILE = re.compile(r"(start|sampler|clients|analyst|server)-(\d+)\.npz")


class Checkpoints:
    """A run's checkpoint folder, and the callback that fills it. With no folder it is idle.

    The folder stays locked until `opened` closes.
    """

    def __init__(
        self, folder: str | os.PathLike[str] | None, federation: Federation, opened: ExitStack
    ) -> None:
        self._federation = federation
        self._is_idle, self._folder = folder is None, Path(folder or "").expanduser()
        self._index: dict[str, Any] = {"rounds_done": 0, "answered": "", "parties": [], "run": {}}
        self.history: list[dict[str, Any]] = []  # the rows of the rounds finished before
        self.states: dict[str, State] = {}  # what each party had stored, with its key
        if not self._is_idle:
            opened.enter_context(locked(self._folder))
            self._read()

    def settings_of(self, method: str) -> dict[str, Any]:
        """The stored settings, if the folder holds a run of this method."""
        stored, names = self._index["run"], [field.name for field in dataclasses.fields(Settings)]
        is_same = self._index["rounds_done"] and stored.get("method") == method
        return {name: stored[name] for name in names if is_same and name in stored}

    def resume(self, settings: Settings, keep_transcript: bool, **identity: Any) -> None:
        """Take the folder for this run, or refuse if its data, settings or `identity` differ."""
        groups = [self._federation.public, self._federation.test]
        groups += [part for c in self._federation.clients for part in (c.train, c.validation)]
        data = array_digest(array for records in groups for array in (records.x, records.y))
        fixed = json.loads(json.dumps(dataclasses.asdict(settings), default=_plain))
        if settings.epsilon is None:
            del fixed["rounds"]  # A run may be extended, unless its privacy budget is spent.
        this_run = {**identity, "data": data, **fixed}
        stored, done = self._index["run"], self._index["rounds_done"]
        changed = [
            f"its {name} differs"
            if name in ("data", "model")
            else f"its {name} is {repr(stored[name]) if name in stored else 'missing'}, not {now!r}"
            for name, now in this_run.items()
            if name not in stored or stored[name] != now
        ]
        if changed and done:
            raise ValueError(
                f"The checkpoint in {self._folder} belongs to another run: {'; '.join(changed)}. "
                "Resume with the same settings, model and federation (give federate a seed), or "
                "use a new folder."
            )
        if done > settings.rounds:
            raise ValueError(
                f"The checkpoint has {done} rounds, so rounds must be at least {done}."
            )
        if done and keep_transcript:
            raise ValueError(
                "A checkpoint holds no messages, so a resumed run cannot keep a whole transcript. "
                "Leave out keep_transcript (--audit), or start again in a new folder."
            )
        self._index |= {"run": this_run} | ({"answered": ""} if changed else {})

    def attach(self, keys: Mapping[str, int], parties: Mapping[str, Any]) -> bool:
        """Save these parties from now on. If they have stored states, restore those and say so."""
        self._keys, self._parties = keys, parties
        for name, party in parties.items() if self._index["answered"] or self.states else ():
            state = self.states.get(name, party.state()) | {"answered": self._index["answered"]}
            party.restore({k: v for k, v in state.items() if k != "key"})
        if not self._is_idle:
            self._commit()
            with replacing(self._folder / _HISTORY) as file:  # drops an unfinished round's row
                file.writelines(map(_line, self.history))
        return bool(self.states)

    def log_answer(self) -> None:
        """Log the server's answer before it is sent, so that a repeated round gets no other."""
        if not self._is_idle:
            self._commit(answered=self._parties["server"].answered())

    def __call__(self, result: RoundResult) -> None:
        if self._is_idle:
            return
        done = result.round + 1
        for name, key in self._keys.items():
            state = self._parties[name].state() if name in self._parties else {}
            with replacing(self._file(name, done)) as file:
                np.savez(file, allow_pickle=False, key=str(key), **state)
        with (self._folder / _HISTORY).open("ab") as history:
            history.write(_line(result.metrics))
            history.flush()
            os.fsync(history.fileno())
        self._commit(rounds_done=done, parties=list(self._keys))
        for name in (*self._keys, "clients"):  # Versions 1 and 2 stored the clients' key.
            for old in range(max(1, done - 2), done):
                self._file(name, old).unlink(missing_ok=True)

    def _file(self, party: str, done: int) -> Path:
        return self._folder / f"{party}-{done}.npz"

    def _commit(self, **changes: Any) -> None:
        self._index |= changes
        write_versioned(self._folder / _INDEX, VERSION, self._index)

    def _read(self) -> None:
        if is_ours := (self._folder / _INDEX).exists():
            try:
                stored = read_versioned(self._folder / _INDEX, VERSION, _MIGRATIONS)
                self._index = {name: stored[name] for name in self._index}
            except KeyError as error:
                raise ValueError(f"{self._folder / _INDEX} is damaged: it lacks {error}.") from None
        done = self._index["rounds_done"]
        for path in self._folder.iterdir():  # A stop can leave the files of a neighbouring round.
            state = _STATE_FILE.fullmatch(path.name)
            if (state or path.name == _HISTORY) and (
                not is_ours or (state and int(state[2]) > done + 1)
            ):
                raise ValueError(
                    f"{path} is not part of a checkpoint, which would overwrite it. Move it, or "
                    "use a new folder."
                )
        try:
            for party in self._index["parties"]:
                with self._file(party, done).open("rb") as file:
                    arrays = np.load(file).items()
                    self.states[party] = {k: v if v.ndim else v.item() for k, v in arrays}
            lines = (self._folder / _HISTORY).read_bytes().splitlines() if done else []
            self.history = [json.loads(lines[t]) for t in range(done)]
        except (OSError, EOFError, ValueError, IndexError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"The checkpoint in {self._folder} is damaged ({error}). Restore it from a copy, "
                "or start again in a new folder."
            ) from error
        if "best_correct" in self.states.get("server", {}):
            _states_from_version_1(self.states, self._federation)


def model_digest(network: Network, own_weights: np.ndarray | None) -> str:
    """A hash of a model of the caller's: its layers without their changeable names, and weights."""

    def unnamed(config: Any) -> Any:
        if isinstance(config, dict):
            skipped = "name", "shared_object_id", "inbound_nodes", "input_layers", "output_layers"
            return {key: unnamed(value) for key, value in config.items() if key not in skipped}
        return list(map(unnamed, config)) if isinstance(config, list) else config

    if own_weights is None:
        return array_digest([])
    layers = json.dumps(unnamed(json.loads(network.model.to_json())["config"]))
    frozen = (variable.numpy() for variable in network.model.non_trainable_weights)
    return array_digest([np.frombuffer(layers.encode(), np.uint8), own_weights, *frozen])


def array_digest(arrays: Iterable[np.ndarray]) -> str:
    """SHA-256 of the arrays' shapes and contents."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode() + array.tobytes())
    return digest.hexdigest()


def _from_version_1(index: dict[str, Any]) -> dict[str, Any]:
    """Version 1 logged no release, so the one after its last round may have been sent."""
    run, done = index["run"], index["rounds_done"]
    run |= {"screen": run.get("screen") or "none", "metric": "accuracy", "class_weight": "none"}
    return index | {"releases": done + 1 if run.get("epsilon") else 0}


def _from_version_2(index: dict[str, Any]) -> dict[str, Any]:
    """Version 2 counted a private run's releases. One that was sent but not saved stays spent."""
    done = index["rounds_done"]
    index["run"] |= {"privacy_unit": "client", "error_clip": 1.0, "metric_tolerance": 0.0}
    return index | {"answered": f"{done} unknown" if index["releases"] > done else ""}


_MIGRATIONS = {1: _from_version_1, 2: _from_version_2}


def _states_from_version_1(states: dict[str, State], federation: Federation) -> None:
    """Version 1 kept the best score as a count, and the replica under another name."""
    server, analyst = states["server"], states["analyst"]
    total = sum(len(client.validation) for client in federation.clients)
    server["best_score"] = server.pop("best_correct") / max(total, 1)
    analyst["weights"] = analyst.pop("dummy_weights")


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist()


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row, default=_plain).encode() + b"\n"
