"""Logging a finished evaluation to Weights & Biases."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from jaxrobust.cli.eval_robustness.options import Options
from jaxrobust.cli.eval_robustness.tables import RESULTS, STATISTICS
from jaxrobust.core.errors import InputError, blaming


def check_wandb() -> None:
    if importlib.util.find_spec("wandb") is None:
        raise InputError('--use_wandb needs Weights & Biases: pip install "jaxrobust[wandb]"')


def log_to_wandb(options: Options, folder: Path, table: pd.DataFrame, figures: Mapping[str, Any]) -> None:
    """`table` is the statistics, with a `disturbance_label` column."""
    import wandb

    with (
        blaming(f"The results are saved in {folder}, but Weights & Biases"),
        wandb.init(
            project=options.wandb_project or "jaxrobust",
            job_type=options.wandb_job_type,
            group=options.wandb_group,
            name=options.wandb_run_name or f"{options.folder.resolve().name}_{folder.name}",
            config=options.settings(),
        ) as run,
    ):
        logged: dict[str, Any] = {"disturbance_diagnostics": wandb.Table(dataframe=table)}
        for column in table.loc[:, "AverageEpRet":].select_dtypes("number"):
            bars = wandb.Table(dataframe=table[["disturbance_label", column]])
            logged[f"{column}_bar"] = wandb.plot.bar(bars, "disturbance_label", column, title=column)
        logged |= {name: wandb.Image(figure) for name, figure in figures.items()}
        logged |= {file.stem: wandb.Video(str(file), format="gif") for file in folder.glob("figures/*.gif")}
        run.log(logged)
        artifact = wandb.Artifact("robustness_evaluation_results", type="dataframe")
        for name in [STATISTICS, *[RESULTS] * options.save_result]:
            artifact.add_file(str(folder / name))
        run.log_artifact(artifact)
