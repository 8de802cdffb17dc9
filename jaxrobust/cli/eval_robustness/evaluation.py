"""The command from its options to its files."""

import collections
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from jaxrobust.cli.console import say
from jaxrobust.cli.eval_robustness import figures, tables, tracking
from jaxrobust.cli.eval_robustness.conditions import Condition, conditions_of
from jaxrobust.cli.eval_robustness.curves import Curve, Selection
from jaxrobust.cli.eval_robustness.disturbers import Disturber, snake_case
from jaxrobust.cli.eval_robustness.figures import Plotted
from jaxrobust.cli.eval_robustness.folder import publishing
from jaxrobust.cli.eval_robustness.options import Options
from jaxrobust.cli.eval_robustness.steps import all_steps, channel_counts
from jaxrobust.cli.eval_robustness.subject import Subject
from jaxrobust.cli.outputs import slug
from jaxrobust.core.errors import InputError
from jaxrobust.core.outcomes import Outcomes
from jaxrobust.core.progress import episode_bar
from jaxrobust.results.files import write_csv

_MOST_PLOTTED = 24  # Conditions.


def evaluate(options: Options) -> None:
    disturber, suffix = Disturber.named(options.disturber), figures.checked_format(options.figs_fmt)
    if options.use_wandb:
        tracking.check_wandb()
    subject = Subject(options)
    conditions = conditions_of(subject, disturber, options)
    shows = figures.has_display()
    plots = shows or options.save_plots or options.use_wandb
    plotted = _to_plot(conditions) if plots or options.render else {}
    name, title = conditions[-1].disturber, f"{subject.env_name}, {conditions[-1].disturber}"
    folder = _output_root(options) / "eval" / snake_case(name)
    with figures.style(options):
        with publishing(folder, options.settings()) as new:
            outcomes = _run(conditions, plotted if plots else {}, new, options)
            statistics = tables.statistics(conditions, outcomes)
            write_csv(statistics, new / tables.STATISTICS)
            drawn = dict(figures.draw(list(plotted.values()), title, options)) if plots else {}
            if options.save_plots:
                _save(drawn, new / "figures", suffix)
            if options.render:
                _animate(list(plotted.values()), new / "figures")
        samples = any(job.policy_samples for each in conditions for job in each.plan.jobs)
        actions = "sampled" if samples else "deterministic"
        print(f"{title}: {options.episodes:,} episodes each, {actions} actions")
        print(tables.printed(conditions, statistics), flush=True)
        say(f"Saved in {folder}" + ("" if plots else ". There is no display, so add --save_plots for plots."))
        if options.use_wandb:
            labelled = statistics.assign(disturbance_label=[condition.label for condition in conditions])
            tracking.log_to_wandb(options, folder, labelled, drawn)
        if shows:
            plt.show()
    for figure in drawn.values():
        plt.close(figure)


def _output_root(options: Options) -> Path:
    return options.data_dir or (options.folder if options.folder.is_dir() else options.folder.parent)


def _to_plot(conditions: Sequence[Condition]) -> dict[int, Plotted]:
    """By position. A name has that too, as two labels may differ only in what a file name cannot hold."""
    positions = np.linspace(0, len(conditions) - 1, min(len(conditions), _MOST_PLOTTED)).round().astype(int)
    if len(positions) < len(conditions):
        warnings.warn(f"Figures show {_MOST_PLOTTED} of the conditions, evenly spaced.", stacklevel=1)
    names = {p: f"{p:0{len(str(positions[-1]))}}-{slug(conditions[p].label)}".rstrip("-") for p in positions}
    return {p: Plotted(name, conditions[p], collections.defaultdict(Curve)) for p, name in names.items()}


def _run(
    conditions: Sequence[Condition], plotted: Mapping[int, Plotted], folder: Path, options: Options
) -> list[Outcomes]:
    """Each condition's outcomes. The far slower pass over every step is made only if something needs it."""
    if plotted or options.save_result:
        return _follow_steps(conditions, plotted, folder, options)
    outcomes = {each.plan: list(each.plan.outcomes(progress=True)) for each in conditions if each.index == 0}
    return [{name: x[each.index] for name, x in outcomes[each.plan][0].items()} for each in conditions]


def _follow_steps(
    conditions: Sequence[Condition], plotted: Mapping[int, Plotted], folder: Path, options: Options
) -> list[Outcomes]:
    """Fill the curves and eval_results.csv. Returns the outcomes that came with the steps."""
    counts = channel_counts(conditions)
    selection = Selection(options, counts)
    results = tables.ResultsFile(folder / tables.RESULTS, conditions, counts)
    parts: list[list[Outcomes]] = [[] for _ in conditions]
    with episode_bar(True, len(conditions) * options.episodes) as progress:
        for steps in all_steps(conditions, counts):
            if options.save_result:
                results.add(steps)
            if steps.position in plotted:
                for line, values in selection.lines(steps.signals).items():
                    plotted[steps.position].curves[line].add(steps.step, values)
            parts[steps.position].append(steps.outcomes)
            progress.update(int(np.sum(steps.step == 0)))
    return [{name: np.concatenate([part[name] for part in own]) for name in own[0]} for own in parts]


def _save(drawn: Mapping[str, Any], folder: Path, suffix: str) -> None:
    folder.mkdir()
    for name, figure in drawn.items():
        figure.savefig(folder / f"{name}.{suffix}")


def _animate(plotted: Sequence[Plotted], folder: Path) -> None:
    """A failure to draw is no reason to lose the tables."""
    from jaxrobust.cli.eval_robustness.animation import save_animation

    try:
        for each in plotted:
            save_animation(each.condition, folder / f"episode-{each.name}.gif")
    except InputError as error:
        warnings.warn(f"There is no animation. {error}", stacklevel=1)
