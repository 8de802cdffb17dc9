"""Running a study file: check all of it, then run, judge and save each study in turn."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import matplotlib

from jaxrobust.cli import outputs
from jaxrobust.cli.code import forget_files
from jaxrobust.cli.console import UNMET, say
from jaxrobust.cli.entries import Entry
from jaxrobust.cli.study_file import StudyEntry, StudyFile
from jaxrobust.core.errors import InputError
from jaxrobust.core.folders import FolderTakenError
from jaxrobust.core.meanwhile import will_need
from jaxrobust.engine import cluster
from jaxrobust.results.report import Picture, Verdict
from jaxrobust.results.result import BaseResult
from jaxrobust.studies.machinery.contract import Study
from jaxrobust.studies.machinery.history import titled
from jaxrobust.studies.report import write_report


def execute(root: Entry, name: str, options: argparse.Namespace) -> int:
    """Run the study file `root`, with the options of `add_study_options`. Returns the exit status."""
    matplotlib.use("Agg")
    will_need("jaxrobust.results.plots")
    forget_files()
    file, answer = StudyFile.of(root, name, options.overrides), sys.stdout
    if cluster.size() > 1 and not (options.out or options.check):
        raise InputError("Several processes need a folder that they share. Give it with --out.")
    with contextlib.redirect_stdout(sys.stderr):  # What users' code prints must not spoil the answer.
        execution = Execution(file, None if options.json else answer)
        if options.check:
            names = [study.name or name for study in file.studies]
            data, text = {"valid": True, "studies": names}, f"Valid: {'; '.join(names)}."
            print(json.dumps(data) if options.json else text, file=answer)
            return 0
        try:
            data = execution.run(options.out, name, resume=True)
        except FolderTakenError:
            # An unfinished folder under ./runs may date from before the policy's code or weights changed.
            if options.out:
                raise
            data = execution.run(None, name, resume=False)
    if options.json and cluster.leads():
        print(json.dumps(data, indent=2))
    return 0 if data["met"] else UNMET


class Execution:
    """Making one checks the whole file, and runs nothing."""

    def __init__(self, file: StudyFile, text_output: Any = None) -> None:
        self._file, self._text_output = file, text_output
        self._requirements = {study.name: study.requirements() for study in file.studies}
        self._prepared: dict[str, Study[BaseResult]] = {}
        opened: dict[str, Any] = {}
        blanks: dict[str, BaseResult] = {}
        sources = {name for study in file.studies for name in study.sources.values()}
        for study in file.studies:
            if study.sources:
                blanks[study.name] = study.derived(blanks)
            else:
                self._prepared[study.name] = study.prepared(opened, outputs.RUNS)
                if self._requirements[study.name] or study.name in sources:
                    blanks[study.name] = self._prepared[study.name].blank()
            for requirement in self._requirements[study.name]:
                requirement.check(blanks[study.name])
        self._results: dict[str, BaseResult] = {}
        self._verdicts: dict[str, list[Verdict]] = {}
        self._pictures: dict[str, dict[str, Picture]] = {}

    def run(self, out: Any, name: str, resume: bool) -> dict[str, Any]:
        """All processes run the studies. The first does everything else."""
        request = {outputs.slug(study.name): study.computation for study in self._file.studies}
        with contextlib.ExitStack() as held:
            with cluster.together():
                if cluster.leads():
                    out = held.enter_context(outputs.claimed(out, name, request, resume))
            for study in self._file.studies:
                self._run(study, out / outputs.slug(study.name))
            return self._conclude(out) if cluster.leads() else {"met": True}

    def _run(self, study: StudyEntry, folder: Path) -> None:
        if cluster.leads():
            say(f"Running {study.name or self._file.title}")
        if not study.sources:
            with study.blamed(), titled(": ".join(filter(None, (self._file.title, study.name)))):
                result = self._prepared[study.name].run(folder)
        with cluster.together():
            if not cluster.leads():
                return
            if study.sources:
                result = study.derived(self._results)
                result.save(folder)
            self._results[study.name] = result
            verdicts = self._verdicts[study.name] = [r.judge(result) for r in self._requirements[study.name]]
            if self._text_output:
                print(outputs.as_text(study.name, result, verdicts), file=self._text_output, flush=True)
            self._pictures[study.name] = outputs.export(result, folder)

    def _conclude(self, out: Path) -> dict[str, Any]:
        report = write_report(
            self._results,
            out / outputs.REPORT,
            title=self._file.title,
            description=self._file.description,
            verdicts=self._verdicts,
            pictures=self._pictures,
        )
        say(f"Saved in {out}. The report is {report}")
        return {
            "met": all(verdict.met for verdicts in self._verdicts.values() for verdict in verdicts),
            "report": str(report),
            "studies": [
                outputs.as_data(name, result, out / outputs.slug(name), self._verdicts[name])
                for name, result in self._results.items()
            ],
        }
