"""One episode of a result again, with its trajectory."""

import functools
import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxrobust.core.endings import Ending
from jaxrobust.core.errors import InputError, unknown, whole_number
from jaxrobust.core.outcomes import Outcomes
from jaxrobust.engine.episode import ACTING
from jaxrobust.engine.job import Steps
from jaxrobust.results.replays import Replay
from jaxrobust.results.result import BaseResult
from jaxrobust.results.tables import table
from jaxrobust.studies.machinery import origin
from jaxrobust.studies.machinery.pictures import pictures_of
from jaxrobust.studies.machinery.players import JobPlayer, Player, SavedPlayer, rebuilt

_DESCRIBING = ("env", "policy", "actions", "seed", "horizon")


def replay(
    result: BaseResult,
    condition: str | int | None = None,
    episode: int | None = None,
    *,
    env: Any = None,
    policy: Any = None,
    disturbance: Any = None,
    params: Any = None,
    **keys: Any,
) -> Replay:
    """Run one episode of `result` alone, keep every step, and compare its return with the stored one.

    `condition` is a label or a position. Whichever of it and `episode` is left out is that of the worst
    episode. For an audit, it is a disturbance's name, by default that of the weakest point. Where the result
    has several policies or variants, choose with its key columns:
    `policy="ppo", train_seed=1`, or `scale=0.5`.

    A saved result holds its own programs, unless they ran Python code on the host. Only then give `env`,
    `policy`, `disturbance` and `params` as the study got them, and a policy of several as `{name: policy}`.
    """
    if part_of := getattr(result, "part_of", None):
        result, keys = part_of[0], part_of[1] | keys
    if getattr(result, "origin", None) is None:
        raise InputError(
            "replay needs the result of a study that runs episodes, or of an audit that broke the policy, "
            "as returned or loaded."
        )
    if isinstance(policy, Mapping) and len(policy) == 1:
        [(keys["policy"], policy)] = policy.items()
    elif isinstance(policy, str):
        keys["policy"], policy = policy, None
    given = {"env": env, "policy": policy, "disturbance": disturbance, "params": params}
    is_audit = "examples" in result.tables
    position, episode = (_example if is_audit else _chosen)(result, condition, episode, keys)
    entry, player = _player(result, keys, position, episode, given)
    if is_audit:
        stored = _matching(result.tables["examples"], entry["keys"]).iloc[position]
        label = f"{stored['disturbance']} at {stored['strength']:.3g}"
        labels = entry["keys"] | {"condition": label, "episode": episode}
    else:
        labels = entry["keys"] | {
            "condition": result.settings["conditions"][position],
            "episode": int(episode),
        }
        stored = _matching(result.tables.where("episodes", "episode", labels["episode"]), labels).iloc[0]
    outcomes, steps = _repeatably(player)
    again = _compared(result.settings, labels, stored, outcomes, steps)
    if not again.matches:
        warnings.warn(again.verdict, RuntimeWarning, stacklevel=2)

    def undisturbed() -> Player:
        has_own = result.settings.get("baseline") and not is_audit
        return _player(result, keys, 0, episode, given)[1] if has_own else player.undisturbed()

    again.filmer = functools.partial(_film, labels["condition"], player, (outcomes, steps), undisturbed)
    return again


def _matching(rows: pd.DataFrame, labels: Mapping[str, Any]) -> pd.DataFrame:
    return rows[
        np.all([rows[name] == x for name, x in labels.items() if name in rows] or [[True] * len(rows)], 0)
    ]


def _chosen(result: BaseResult, condition: Any, episode: Any, keys: Mapping[str, Any]) -> tuple[int, Any]:
    """The condition's position and the episode. An invalid episode is the worst."""
    settings = result.settings
    labels = settings["conditions"]
    position = None if condition is None else _position(labels, condition)
    if position is not None and episode is not None:
        return position, episode
    known = {"condition": None if position is None else labels[position], "episode": episode}
    rows = _matching(
        result.tables["episodes"], {**keys, **{name: x for name, x in known.items() if x is not None}}
    )
    if rows.empty:
        return position or 0, episode or 0  # Finding its job says what is wrong.
    measure = settings.get("measure", "return")
    values = rows[measure if measure in rows else "episode_return"].astype(float)
    values = (-values if settings.get("worse") == "higher" and measure != "terminated" else values).where(
        rows["ending"] != "invalid"
    )
    worst = rows.iloc[np.argmin(values.to_numpy())]
    return labels.index(worst["condition"]), int(worst["episode"])


def _example(result: BaseResult, name: Any, episode: Any, keys: Mapping[str, Any]) -> tuple[int, int]:
    if episode is not None:
        raise InputError(
            "An audit keeps one episode for each disturbance, so give no episode.", about="episode"
        )
    examples = _matching(result.tables["examples"], keys)
    position = _position(list(examples["disturbance"]), name or 0)
    return position, int(examples["episode"].iloc[position])


def _film(
    title: str,
    player: Player,
    played: tuple[Outcomes, Steps],
    undisturbed: Callable[[], Player],
    path: Path,
    baseline: bool,
    env: Any,
) -> Any:
    from jaxrobust.results import video

    video.check_format(path)
    episodes = [("baseline", twin := undisturbed(), twin.play())] if baseline else []
    episodes.append((title, player, played))
    adapter, params = player.environment(env)
    seconds = float(adapter.time_step(params) or video.STEP_SECONDS)
    every = video.steps_between_frames(max(len(steps["step"]) for *_, (_, steps) in episodes), seconds)
    films = []
    for name, each, (outcomes, steps) in episodes:
        shown = [*range(0, len(steps["step"]), every), len(steps["step"])]
        if adapter.renders:
            pictures = pictures_of(*each.environment(env), steps, each.play, shown)
        else:
            pictures = video.charted(table({}, slice(None), steps), shown)
        # Two renderers cannot draw at once, so the first film is made beforehand.
        made = pictures if each is player else list(pictures)
        films.append(video.Film(name, _ending(outcomes), shown, made, steps.get(ACTING, np.zeros(0))))
    return video.write_video(path, films, every * seconds)


def _ending(outcomes: Outcomes) -> str:
    return Ending(min(outcomes["ending"][0], Ending.INVALID)).name.lower()


def _position(labels: list[str], condition: Any) -> int:
    if not isinstance(condition, str):
        return whole_number("condition", condition, 0, len(labels) - 1)
    if condition not in labels:
        raise unknown("condition", condition, labels)
    return labels.index(condition)


def _find(
    entries: Sequence[dict[str, Any]], keys: Mapping[str, Any], position: int, episode: Any
) -> tuple[dict[str, Any], int, int]:
    """The job that ran the episode, and the episode's place in it."""
    if not (entries := [entry for entry in entries if position in entry["positions"]]):
        raise InputError("A saved audit keeps the episodes of its three weakest points only.")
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
    return entry, own, number


def _repeatably(player: Player) -> tuple[Outcomes, Steps]:
    outcomes, steps = player.play()
    if isinstance(player, JobPlayer) and not player.is_traced:
        # An equal return would not show that the steps are the stored episode's.
        again = player.play()[1]
        if not all(np.array_equal(x, again[name], equal_nan=True) for name, x in steps.items()):
            raise InputError(
                "The environment or the policy has draws or memory that the seed does not set, "
                "so no episode can run again. Keep steps as they happen, with record=."
            )
    return outcomes, steps


def _player(
    result: BaseResult, keys: Mapping[str, Any], position: int, episode: Any, given: Mapping[str, Any]
) -> tuple[dict[str, Any], Player]:
    settings = result.settings
    if isinstance(result.origin, origin.Origin):
        entry, *place = _find(result.origin.entries, keys, position, episode)
        return entry, JobPlayer(settings, entry["job"], *place)
    try:
        with result.origin.open() as file, np.load(file) as archive:
            entry, *place = _find(origin.saved_entries(archive), keys, position, episode)
            rows, program = origin.saved_rows(archive, entry), origin.saved_program(archive, entry)
    except InputError:
        raise
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise InputError(f"The result's file for replays is damaged: {error}") from None
    code = {name for name, value in given.items() if value is not None}
    if program is not None and code <= ({"env"} if program.calls else set()):
        return entry, SavedPlayer(settings, program, given["env"], rows, *place)
    if program is not None and "env" not in code:
        raise InputError("The result holds its own programs. To replay with your code, give env= too.")
    if "examples" in result.tables:
        raise InputError(
            "A saved audit replays only its own programs, and none that ran Python code. Run it again."
        )
    partitionable = settings["prng"]["jax_threefry_partitionable"] == "True"
    with jax.enable_x64(settings["x64"]), jax.threefry_partitionable(partitionable):
        return entry, JobPlayer(settings, rebuilt(settings, entry, rows, **given), *place)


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
        "ending": [_ending(outcomes)],
        "matches": [bool(same and told)],
    }
    tables = {
        "summary": table(labels, slice(None), figures),
        "trajectory": table({}, slice(None), {name: x for name, x in steps.items() if name != ACTING}),
    }
    described = {name: settings.get(name) for name in _DESCRIBING}
    return Replay(described | {"keys": list(labels)}, tables)
