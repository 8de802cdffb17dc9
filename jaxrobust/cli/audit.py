"""`jaxrobust audit`: a study file that nobody has to write."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

from jaxrobust.cli.code import is_reference
from jaxrobust.cli.console import Parser, start_jax
from jaxrobust.cli.entries import Entry
from jaxrobust.cli.run import add_study_options
from jaxrobust.core.documents import parse_yaml
from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import expanded

_EPILOG = """\
examples:
  jaxrobust audit logs/ppo/CartPole-v1_1/CartPole-v1.zip
  jaxrobust audit my_code.py:policy --env Pendulum-v1 episodes=256 threshold=-400
  jaxrobust audit logs/sac/Hopper-v3_1 include=physics,action skip='*_gear'
"""


def main(argv: list[str]) -> int:
    parser = Parser("audit", _EPILOG)
    parser.add_argument("policy", metavar="POLICY", help="a checkpoint, file.py:function or reference agent")
    parser.add_argument("--env", help="an id or file.py:Class (default: the one that the checkpoint names)")
    add_study_options(parser)
    options = parser.parse_intermixed_args(argv)
    start_jax()

    from jaxrobust.cli import loading
    from jaxrobust.cli.execution import execute

    # A report is sent to others, so its title names no folder.
    title = f"Audit of {Path(os.path.normpath(expanded(options.policy).absolute())).name}"
    study: dict[str, Any] = {"title": title, "study": "audit", "policy": options.policy}
    if options.env:
        study["env"] = parse_yaml(options.env, "--env")
    elif is_reference(options.policy) or options.policy in loading.reference_agents():
        raise InputError(f"{options.policy} names no environment. Give one with --env.")
    else:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            env, params = loading.trained_on(expanded(options.policy))
        study |= {"env": env, "params": params}
        if notes := " ".join(str(each.message) for each in caught if each.category is UserWarning):
            study["description"] = notes  # So that the report has it too.
            print(notes, file=sys.stderr if options.json else sys.stdout)
    name = Path(options.policy.rpartition(":")[2]).stem
    return execute(Entry.of(study), f"audit-{name}", options)
