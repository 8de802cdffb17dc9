"""`write_report`: results as one HTML file, in which an audit's failing episodes are filmed."""

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import as_path
from jaxrobust.results import report
from jaxrobust.results.breaking import Audit
from jaxrobust.results.display import rounded, worded
from jaxrobust.results.findings import described
from jaxrobust.results.report import Failure, Picture, Verdict
from jaxrobust.results.result import BaseResult, load
from jaxrobust.studies.machinery.examples import RESULT, keeps_programs
from jaxrobust.studies.replay import replay

_MOST_VIDEOS = 9  # Each takes seconds to film, and there are three for each policy.


def write_report(
    results: BaseResult | Mapping[str, BaseResult],
    path: str | os.PathLike[str],
    *,
    title: str = report.TITLE,
    description: str = "",
    videos: bool = True,
    verdicts: Mapping[str, Sequence[Verdict]] | None = None,
    pictures: Mapping[str, Mapping[str, Picture]] | None = None,
) -> Path:
    """Write one result, or several by name, with their tables, figures, worst episodes and settings.

    Args:
        videos: Whether to film a failing episode at each of an audit's three weakest points.
        verdicts, pictures: Each result's requirements and its figures, where those are at hand.
    """
    failures = _Failures(as_path("path", path).resolve().parent, _MOST_VIDEOS * bool(videos))
    return report.write_report(
        results,
        path,
        title=title,
        description=description,
        verdicts=verdicts,
        pictures=pictures,
        failures=failures,
    )


class _Failures:
    """`folder` is the report's."""

    def __init__(self, folder: Path, videos: int) -> None:
        self._folder, self._videos_left = folder, videos

    def __call__(self, audit: Audit, name: str) -> Failure:
        if "examples" not in audit.tables:
            return Failure("This audit was saved without failing episodes. Run it again to see one.")
        tables = audit.examples, audit.summary
        example, row = (table[table["disturbance"] == name].iloc[0] for table in tables)
        failure = Failure(_caption(audit, example, row), *self._code(audit, name, example))
        if not self._videos_left:
            return failure
        self._videos_left -= 1
        try:
            return _filmed(failure, audit, name)
        except (InputError, OSError) as error:  # The rest of the report needs no renderer.
            return failure._replace(caption=f"{failure.caption} There is no video. {error}")

    def _code(self, audit: Audit, name: str, example: pd.Series) -> tuple[str, str]:
        """A line that runs the episode again, and what it needs. It names no folder outside the report's."""
        whole, keys = audit.part_of or (audit, {})
        if saved := self._saved_beside(whole):
            result = f"jxr.load({_quoted(saved[0].as_posix())})"
            usage = "This replays it, when run in the report's folder."
        else:
            result, usage = RESULT, "This replays it, where result is the audit."
        if keeps_programs(saved[1] if saved else whole):
            chosen = "".join(f", {key}={_quoted(value)}" for key, value in keys.items())
            return f"jxr.replay({result}, {_quoted(name)}{chosen})", usage
        if "code" not in example:
            return "", ""
        code = example["code"]
        if code.startswith(f"{RESULT}."):
            selection = f".select({', '.join(map(_quoted, keys.values()))})" * bool(keys)
            code = result + selection + code.removeprefix(RESULT)
        else:
            usage = "This replays it."
        settings, episode = audit.settings, example["episode"]
        options = f"episodes={episode + 1}, seed={settings['seed']}, horizon={settings['horizon']}"
        options += ", params=params" * bool(settings["changed_params"])
        needs = "env, policy and params" if settings["changed_params"] else "env and policy"
        line = f"jxr.replay(jxr.evaluate(env, policy, {code}, {options}), 1, {episode})"
        return line, f"{usage} It needs the audit's {needs}."

    def _saved_beside(self, result: BaseResult) -> tuple[Path, BaseResult] | None:
        """Where it lies within the report's folder, and what loading it gives, if it is still there."""
        if result.folder and (folder := result.folder.resolve()).is_relative_to(self._folder):
            with contextlib.suppress(InputError):
                if (saved := load(folder)).summary.to_csv() == result.summary.to_csv():
                    return folder.relative_to(self._folder), saved
        return None


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _caption(audit: Audit, example: pd.Series, row: pd.Series) -> str:
    total, measure = example["episode_return"], worded("return", audit.settings)
    outcome = "turns invalid" if pd.isna(total) else f"has a {measure} of {rounded(total, 0, 4)}"
    strength = described(row, example["strength"])
    return f"At {strength}, the worst episode {outcome} after {example['length']:,} steps."


def _filmed(failure: Failure, audit: Audit, name: str) -> Failure:
    kind, suffix = ("video", "mp4") if find_spec("imageio_ffmpeg") else ("image", "gif")
    again = replay(audit, name)
    with tempfile.TemporaryDirectory() as folder:
        video = again.video(Path(folder, f"failure.{suffix}")).path.read_bytes()
    caption = failure.caption if again.matches else f"{failure.caption} {again.verdict}"
    return failure._replace(caption=caption, video=video, media_type=f"{kind}/{suffix}")
