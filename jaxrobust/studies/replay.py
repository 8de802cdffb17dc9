"""One episode of a result again, with its trajectory."""

import dataclasses
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxrobust.core.draws import seed_key
from jaxrobust.core.endings import Ending
from jaxrobust.core.errors import InputError, unknown, whole_number
from jaxrobust.core.fields import named_fields
from jaxrobust.core.outcomes import Block, Outcomes
from jaxrobust.engine.binding import Binding
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.job import Job
from jaxrobust.engine.setup import Setup
from jaxrobust.results.replays import Replay
from jaxrobust.results.result import Result
from jaxrobust.results.tables import table
from jaxrobust.studies.machinery import origin
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.plan import Plan

_DESCRIBING = ("env", "policy", "actions", "seed", "horizon")


def replay(
    result: Result,
    condition: str | int,
    episode: int,
    *,
    env: Any = None,
    policy: Any = None,
    disturbance: Any = None,
    params: Any = None,
    **keys: Any,
) -> Replay:
    """Run one episode of `result` alone, keep every step, and compare its return with the stored one.

    `condition` is a label or a position. Where the result has several policies or variants, choose with
    its key columns: `policy="ppo", train_seed=1`, or `scale=0.5`.

    A saved result holds its own programs, unless they ran Python code on the host. Only then give `env`,
    `policy`, `disturbance` and `params` as the study got them, and a policy of several as `{name: policy}`.
    """
    if part_of := getattr(result, "part_of", None):
        result, keys = part_of[0], part_of[1] | keys
    if getattr(result, "origin", None) is None:
        raise InputError("replay needs the result of a study that runs episodes, as returned or loaded.")
    settings, position = result.settings, _position(result.settings["conditions"], condition)
    if isinstance(policy, Mapping) and len(policy) == 1:
        [(keys["policy"], policy)] = policy.items()
    elif isinstance(policy, str):
        keys["policy"], policy = policy, None
    if isinstance(result.origin, origin.Origin):
        entry, place = _find(result.origin.entries, keys, position, episode)
        played = _play(entry["job"], place)
    else:
        given = {"env": env, "policy": policy, "disturbance": disturbance, "params": params}
        entry, place, played = _play_saved(result, keys, position, episode, given)
    labels = entry["keys"] | {"condition": settings["conditions"][position], "episode": place[1].start}
    stored = result.tables.where("episodes", "episode", labels["episode"])
    stored = stored[np.logical_and.reduce([stored[name] == value for name, value in labels.items()])]
    again = _compared(settings, labels, stored.iloc[0], *played)
    if not again.matches:
        warnings.warn(again.verdict, RuntimeWarning, stacklevel=2)
    return again


def _position(labels: list[str], condition: Any) -> int:
    if not isinstance(condition, str):
        return whole_number("condition", condition, 0, len(labels) - 1)
    if condition not in labels:
        raise unknown("condition", condition, labels)
    return labels.index(condition)


def _find(
    entries: Sequence[dict[str, Any]], keys: Mapping[str, Any], position: int, episode: Any
) -> tuple[dict[str, Any], Block]:
    """The job that ran the episode, and the episode's place in it."""
    entries = [entry for entry in entries if position in entry["positions"]]
    for name, value in keys.items():
        if name not in entries[0]["keys"]:
            raise unknown("key column", name, entries[0]["keys"])
        choices = dict.fromkeys(str(entry["keys"][name]) for entry in entries)
        if not (entries := [entry for entry in entries if entry["keys"][name] == value]):
            raise unknown(name, value, choices)
    entry, last = entries[0], entries[-1]
    if open_keys := [f"{name}=" for name, value in entry["keys"].items() if last["keys"][name] != value]:
        raise InputError(f"Several episodes have that condition and number. Give {' and '.join(open_keys)}.")
    own = entry["positions"].index(position)
    number = whole_number("episode", episode, 0, entry["episodes"] - 1)
    return entry, (slice(own, own + 1), slice(number, number + 1))


def _play(job: Job, place: Block) -> tuple[Outcomes, Outcomes]:
    steps, outcomes = job.record(*place)
    if not job.task.adapter.traces:
        # An equal return would not show that the steps are the stored episode's.
        again = job.record(*place).steps
        if not all(np.array_equal(x, again[name], equal_nan=True) for name, x in steps.items()):
            raise InputError(
                "The environment or the policy has draws or memory that the seed does not set, "
                "so no episode can run again. Keep steps as they happen, with record=."
            )
    del steps["condition"], steps["episode"]
    return {name: values[0] for name, values in outcomes.items()}, steps


def _play_saved(
    result: Result, keys: Mapping[str, Any], position: int, episode: Any, given: Mapping[str, Any]
) -> tuple[dict[str, Any], Block, tuple[Outcomes, Outcomes]]:
    try:
        with result.origin.open() as file, np.load(file) as archive:
            entry, place = _find(origin.saved_entries(archive), keys, position, episode)
            rows, program = origin.saved_rows(archive, entry), origin.saved_program(archive, entry)
    except InputError:
        raise
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise InputError(f"The result's file for replays is damaged: {error}") from None
    partitionable = result.settings["prng"]["jax_threefry_partitionable"] == "True"
    with jax.enable_x64(result.settings["x64"]), jax.threefry_partitionable(partitionable):
        if program is None or given["env"] is not None:
            return entry, place, _play(_rebuilt(result.settings, entry, rows, **given), place)
        if any(value is not None for value in given.values()):
            raise InputError("The result holds its own programs. To replay with your code, give env= too.")
        row = [x[min(place[0].start, len(x) - 1), min(place[1].start, x.shape[1] - 1)] for x in rows.values()]
        outcomes, steps = program.play(row)
    return (
        entry,
        place,
        (outcomes, {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}),
    )


def _rebuilt(
    settings: Mapping[str, Any],
    entry: Mapping[str, Any],
    rows: Mapping[str, np.ndarray],
    env: Any,
    policy: Any,
    disturbance: Any,
    params: Any,
) -> Job:
    """The job made again from the user's code, with the rows that were saved."""
    if env is None or policy is None or (disturbance is None and settings["conditions"] != ["baseline"]):
        raise InputError(
            "This replay needs your code, which a saved result cannot hold. "
            "Give env=, policy=, and any disturbance= and params=, as the study got them."
        )
    key = seed_key(settings["seed"])
    setup, cases = Setup.of(env, params, key, settings["horizon"]), Cases(rows["episode"][0])
    if "scenario" in settings:
        binding = Binding(settings["scenario"], setup.adapter, setup.params, settings.get("mapping"))
        cases = binding.draw(cases, key, settings.get("sampling", "random"))
    start = {name.removeprefix("start."): x[0] for name, x in rows.items() if name.startswith("start.")}
    cases = dataclasses.replace(cases, start=start)
    plan = Plan([Variant(setup, cases)], policy, disturbance, settings["baseline"])
    jobs = [job for positions, job in plan.groups[0].jobs if positions == entry["positions"]]
    if plan.labels != settings["conditions"] or not jobs or list(named_fields(jobs[0].rows)) != list(rows):
        raise InputError(f"disturbance= must give the study's conditions: {settings['conditions']!s:.200}.")
    [job] = jobs
    job.rows = jax.tree.unflatten(jax.tree.structure(job.rows), rows.values())
    job.adopt(entry["job"]["layout"])
    return job


def _compared(
    settings: Mapping[str, Any],
    labels: Mapping[str, Any],
    stored: pd.Series,
    outcomes: Outcomes,
    steps: Outcomes,
) -> Replay:
    total, length = outcomes["episode_return"].astype(float), outcomes["length"]
    same = (
        np.array_equal(total[0], stored["episode_return"], equal_nan=True) and length[0] == stored["length"]
    )
    # The steps are described by a second program, which must tell the same story.
    rewards = steps["reward"].astype(float)
    told = np.isnan(total[0]) or abs(rewards.sum() - total[0]) <= 1e-4 * (abs(rewards).sum() + len(rewards))
    figures = {
        "episode_return": total,
        "stored_return": [stored["episode_return"]],
        "length": length,
        "stored_length": [stored["length"]],
        "ending": [Ending(min(outcomes["ending"][0], Ending.INVALID)).name.lower()],
        "matches": [bool(same and told)],
    }
    tables = {"summary": table(labels, slice(None), figures), "trajectory": table({}, slice(None), steps)}
    described = {name: settings.get(name) for name in _DESCRIBING}
    return Replay(described | {"keys": list(labels)}, tables)
