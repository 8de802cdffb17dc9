"""Every example in the README and the manual runs as written."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jaxrobust

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRAS = {
    "checkpoints.md": ["stable_baselines3"],
    "interop.md": ["mujoco_playground", "stable_baselines3"],
    "other-formats.md": ["onnx", "torch"],
    "robots.md": ["mujoco"],
    "README.md": ["mujoco"],
    "training.md": ["rejax"],
    "tutorial.md": ["pygame", "rejax"],
}
# These take minutes as written, so they run with less work.
SHORTENED = {
    "README.md": {"audit envs/hopper/ppo": "audit envs/hopper/ppo --check"},
    "attacks.md": {"epsilon=0.05)": "epsilon=0.05, steps=100_000)"},
    "audit.md": {'jxr.audit("CartPole-v1", policy)': 'jxr.audit("CartPole-v1", policy, horizon=100)'},
    "tutorial.md": {
        'include="observation"': 'include=["ObservationDropout", "ObservationStuck", "LearnedAttack"]',
        '"seeds": 5': '"seeds": 2',
        "409_600": "2_048",
        '["ObservationDropout", "LearnedAttack"]': '"ObservationDropout"',
    },
}
# .ci/run installs and tests, and test_ui_server.py starts the page, which never ends by itself.
RUN_ELSEWHERE = ("python3 -m venv ", "pip install ", "jaxrobust ui")
NOT_CODE = ("text", "{eval-rst}", "{include}", "{toctree}")  # Output, and Sphinx's directives.


def examples(page):
    """Its files by name, its Python as one program, and its commands. A block headed `# NAME` is a file."""
    content = page.read_text("utf-8")
    for written, shorter in SHORTENED.get(page.name, {}).items():
        assert content.count(written) == 1, written
        content = content.replace(written, shorter)
    blocks = re.findall(r"^```(\w+|\{.+?\})[^\n]*\n(.*?)^```", content, re.S | re.M)
    assert content.count("```") == 2 * len(blocks), "A block is indented, or names no language."
    files, program, commands = {}, "", []
    for language, text in blocks:
        if name := re.match(r"# ([\w/.-]+\.(?:ya?ml|py))\n", text):
            files[name[1]] = text
        elif language == "python":
            program += text
        elif language == "sh":
            lines = text.replace("\\\n", " ").splitlines()
            commands += [
                shlex.split(line, comments=True) for line in lines if not line.startswith(RUN_ELSEWHERE)
            ]
        else:
            assert language in NOT_CODE, f"Nothing runs this block:\n{text}"
    return files, program, list(filter(None, commands))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_is_left_out(page):
    files, program, commands = examples(page)
    assert {command[0] for command in commands} <= {"jaxrobust"}
    for name in files:
        others = [program, *map(shlex.join, commands), *(text for key, text in files.items() if key != name)]
        assert name.removesuffix(".py") in "".join(others), f"No example uses {name}."


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=pytest.mark.long) if page.name == "tutorial.md" else page for page in PAGES],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path):
    for module in EXTRAS.get(page.name, ()):
        pytest.importorskip(module)
    files, program, commands = examples(page)
    shutil.copytree(ROOT / "envs", tmp_path / "envs")
    for name, text in (files | {"page.py": program}).items():
        (tmp_path / name).write_text(text, "utf-8")
    for arguments in [["page.py"], *(["-m", *command] for command in commands)]:
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, f"{arguments}\n{done.stdout[-1000:]}\n{done.stderr[-3000:]}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = r'(?:\]\(|<img src=")(?!https?:)([^)#"]*)#?([^)"]*)'
    for target, anchor in re.findall(links, page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


@pytest.mark.slow
def test_the_site_builds_without_a_warning_and_lists_every_public_name(tmp_path):
    inventory = pytest.importorskip("sphinx.util.inventory")
    command = [sys.executable, "-m", "sphinx", "-W", "-q", ROOT / "docs", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    objects = inventory.InventoryFile.loads((tmp_path / "objects.inv").read_bytes(), uri="").data
    listed = {name for kind in ("py:function", "py:class", "py:exception") for name in objects.get(kind, ())}
    modules = {"agents", "disturbances", "measures", "results", "scenarios"}
    assert {f"jaxrobust.{name}" for name in set(jaxrobust.__all__) - modules} <= listed
