"""Where settings become a method, and the one check of which options go together."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from deltasfl_core.checks import check_choice
from deltasfl_core.datasets import Federation, suiting
from deltasfl_core.defences import dp, guard, masks, robust
from deltasfl_core.protocol import inversion, pooling
from deltasfl_core.protocol.method import METHODS, Method
from deltasfl_core.protocol.server import ByRarity, ServerSGD
from deltasfl_core.protocol.settings import Settings, settings_for

_BLUR = {"detector", "max_edges", "target_modularity"}
_GUARD, _DP = ("noise", "error_clip"), ("delta", "clip", "privacy_unit")


def choose(
    federation: Federation,
    method: str | Method,
    given: Mapping[str, Any],
    stored: Mapping[str, Any],
    own_model: bool,
) -> tuple[Method, Settings]:
    """The method with its defences, and the settings: those given, else stored, else the usual."""
    base = _method(method)
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in (item for fixed in base.defences.values() for item in fixed.items()):
        if value is not None and given.setdefault(name, value) != value:
            raise ValueError(f"{name}={given[name]!r} contradicts the method, which has {value!r}.")
    settings = settings_for(federation, own_model, **{**stored, **given})
    defended = _with_defences(base, settings)
    is_linear = settings.guard and not own_model and not settings.hidden_units
    if is_linear and type(base.learn) is ServerSGD and suiting.has_words(federation):
        defended = dataclasses.replace(defended, learn=ByRarity(**vars(base.learn)))
    least = min(Settings.noise, settings_for(federation, own_model).noise)
    less_noise = "guard" in defended.defences and settings.noise < least
    for name, is_less_safe in {"guard": not settings.guard, "noise": less_noise}.items():
        if is_less_safe and name in stored and name not in given:
            raise ValueError(
                f"The checkpoint was made with {name}={stored[name]!r}, which may let the server "
                "recover records. Pass that setting again to resume, or use a new folder."
            )
    _check_sound(defended, settings, federation)
    _check_used(base, defended, settings, given, own_model)
    if settings.epsilon is not None:
        sizes = np.array([len(client.train) for client in federation.clients])
        clip = dp.privacy_for(settings, sizes, federation.public.x).clip
        settings = dataclasses.replace(settings, clip=clip)
    elif "guard" in defended.defences and settings.screen == "none":
        defended = masks.with_masks(defended)
    return defended, settings


def applicable(method: str | Method, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a comparison's shared settings that this method can take."""
    base = _method(method)
    left_out = _ignored_by(base) | ({"epsilon"} if base.baseline else set())
    if not isinstance(base.aggregate, pooling.Aggregate):
        left_out.add("screen")
    return {name: value for name, value in given.items() if name not in left_out}


def _method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    check_choice("method, if not a Method,", method, METHODS)
    return METHODS[method]


def _with_defences(method: Method, settings: Settings) -> Method:
    if settings.screen != "none" and "screen" not in method.defences:
        method = robust.with_screen(method, settings.screen)
    if "dp" in method.defences:
        return method
    if settings.epsilon is not None:
        return dp.with_dp(method, settings.epsilon, privacy_unit=settings.privacy_unit)
    if not settings.guard or "guard" in method.defences:
        return method
    return guard.with_guards_sample(method) if method.baseline else guard.with_guard(method)


def _check_sound(method: Method, settings: Settings, federation: Federation) -> None:
    """Refuse what a defence does not cover, and what the federation cannot supply."""
    if "dp" in method.defences:
        stages = dp.uncovered_stages(method, settings.privacy_unit)
        uncovered = {
            "a baseline, which adds no noise": method.baseline,
            "guard=False": not settings.guard,
            "with_guard": "guard" in method.defences,
            "a varying clients_per_round": len(settings.round_sizes) > 1,
            "screen": settings.screen != "none",
            "target_accuracy": settings.target_accuracy is not None,
            'class_weight="balanced"': settings.class_weight == "balanced",
        } | {f"a {name} stage of your own": True for name in stages}
        if found := [name for name, is_set in uncovered.items() if is_set]:
            raise ValueError(
                f"epsilon cannot go with {found[0]}: the privacy accountant does not cover it. "
                "Leave one of them out."
            )
    if "guard" in method.defences:
        sized = pooling.Aggregate(noise=guard.NOISE)
        trimmed = dataclasses.replace(sized, combine=robust.trimmed_mean, gain=robust.TRIMMED_GAIN)
        is_intact = type(method.local) is guard.Bounded and method.aggregate in (sized, trimmed)
        if not is_intact or method.min_records < guard.MIN_POOL_RECORDS:
            raise ValueError(
                "The guard's noise is sized for a weighted sum or a trimmed mean over a full pool. "
                "A median, or an aggregation or noise of your own, can expose one client. Use "
                'screen="trimmed_mean", or pass guard=False (--no-guard on the command line).'
            )
        guard.check_federation_size(federation.clients)
    needs_public = settings.pretrain_epochs or settings.screen in ("communities", "no_graph")
    if needs_public and not len(federation.public):
        name = "pretrain_epochs" if settings.pretrain_epochs else f"screen={settings.screen!r}"
        raise ValueError(f"{name} needs public records, and this federation has none.")
    if settings.target_accuracy is not None and not any(c.validation for c in federation.clients):
        raise ValueError(
            "target_accuracy needs validation records, and no client has any. Federate with fewer "
            "clients or a larger validation_fraction."
        )


def _ignored_by(method: Method) -> set[str]:
    """The settings that none of these stages reads. A stage of the caller's may read any."""
    ignored = {*_GUARD, *_DP} if method.baseline and not method.defences else set()
    if method.group in (pooling.one_pool, pooling.no_pools):
        ignored |= _BLUR
    if method.release in (inversion.release_sum, inversion.release_updates):
        ignored |= {"dummy_records", "dlg_steps"}
    if method.release is inversion.release_updates:
        ignored |= {"dummy_model", "neighbours"}
    return ignored


def _check_used(
    base: Method, method: Method, settings: Settings, given: Mapping[str, Any], own_model: bool
) -> None:
    """Refuse a setting that has no effect. A baseline only warns, as it shares ΔSFL's settings."""
    is_private = "dp" in method.defences
    cause = "with epsilon" if is_private else f"with screen={settings.screen!r}"
    idle = dict.fromkeys(_ignored_by(method), cause)
    if idle.keys() >= _BLUR and settings.screen != "communities":
        idle["neighbours"] = "without a gradient graph"
    if "guard" not in method.defences:
        idle |= dict.fromkeys(_GUARD, "with epsilon" if is_private else "with guard=False")
    idle |= {"metric": cause} if is_private else dict.fromkeys(_DP, "without epsilon")
    if own_model:
        idle["hidden_units"] = "with a model of your own"
    for name in sorted(idle.keys() & given.keys()):
        if given[name] == getattr(Settings, name):
            continue
        if name not in _ignored_by(base):
            raise ValueError(f"{name} has no effect {idle[name]}. Leave it out.")
        warnings.warn(f"{name} has no effect on this method.", stacklevel=5)
