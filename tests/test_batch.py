import json
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxrobust as jxr
from jaxrobust.core.folders import OutputFolder
from jaxrobust.engine import runner
from jaxrobust.engine.parts import Parts
from jaxrobust.engine.tiling import choose_tiling
from jaxrobust.results import files, summary

pytestmark = pytest.mark.usefixtures("either_shape")

NOISE = jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.2])


def below(level):
    return lambda observation: (observation[0] < level).astype(int)


def study(policy=None, disturbance=NOISE, **changes):
    arguments = {"episodes": 201, "horizon": 10} | changes
    return jxr.evaluate("Thermostat-v0", policy or below(0.5), disturbance, **arguments)


def assert_same(first, second):
    assert list(first.tables) == list(second.tables)
    for name, table in first.tables.items():
        pd.testing.assert_frame_equal(table, second.tables[name], check_exact=True)


def interrupt(monkeypatch, folder):
    """Leave a study with two parts. The returned list grows with every part written."""
    write, written = Parts.write, []
    monkeypatch.setattr("jaxrobust.studies.machinery.journal._block_size", lambda job: 80)

    def counted(*arguments):
        write(*arguments)
        written.append(arguments[1])
        if len(written) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Parts, "write", counted)
    with pytest.raises(KeyboardInterrupt):
        study(out=folder)
    return written


def test_an_interrupted_study_goes_on_with_other_cores(tmp_path, monkeypatch):
    written = interrupt(monkeypatch, tmp_path)
    with pytest.raises(jxr.InputError, match="unfinished"):
        jxr.load(tmp_path)
    with pytest.raises(jxr.InputError, match="unfinished"):
        study().save(tmp_path)
    threads = runner._threads()[:1] * 5
    monkeypatch.setattr(runner, "_threads", lambda: threads)
    assert_same(study(out=tmp_path), study())
    assert len(set(map(str, written))) == len(written) > 2
    assert not (tmp_path / "unfinished").exists()
    written.clear()
    assert not isinstance(study(out=tmp_path).tables.data["episodes"], pd.DataFrame)
    assert not written


def test_the_recorded_tile_shape_is_used_again(tmp_path, monkeypatch):
    interrupt(monkeypatch, tmp_path)
    [width, *_] = json.loads((tmp_path / files.JOURNAL).read_text())["jobs"][0]["layout"]
    monkeypatch.setattr("jaxrobust.engine.tiling._CPU_LANES", width // 2)
    assert study(out=tmp_path).settings["lanes"] == [width]


def test_a_damaged_part_is_replaced(tmp_path, monkeypatch):
    interrupt(monkeypatch, tmp_path)
    next((tmp_path / "unfinished").glob("*.parquet")).write_bytes(b"")
    with pytest.raises(jxr.InputError, match="damaged"):
        study(out=tmp_path)
    assert_same(study(out=tmp_path), study())


@pytest.mark.parametrize("finished", [False, True])
def test_another_study_is_refused_and_changes_nothing(tmp_path, monkeypatch, finished):
    study(out=tmp_path) if finished else interrupt(monkeypatch, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for change in [
        {"seed": 1},
        {"episodes": 100},
        {"params": {"tau": 4.0}},
        {"policy": below(0.51)},
        {"policy": below(jnp.array([0.5])[0])},
        {"policy": lambda observation: (observation[0] > 0.5).astype(int)},
        {"disturbance": NOISE[:1]},
        {"record": 1},
    ]:
        with pytest.raises(jxr.InputError, match="another study"):
            study(out=tmp_path, **change)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_a_second_job_and_foreign_files_are_refused(tmp_path):
    with OutputFolder(tmp_path).lock(), pytest.raises(jxr.InputError, match="Another job"):
        study(out=tmp_path)
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(jxr.InputError, match="csv from other work"):
        study(out=tmp_path)


@pytest.mark.slow
def test_streaming_gives_the_tables_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "_PIECE", 40)
    env, policies = "Thermostat-v0", {"a": [below(0.5), below(0.6)], "b": below(0.4)}
    mixed = [NOISE[0], jxr.ActionDelay(steps=2), NOISE[1]]
    metrics = {"grid": jxr.Last(lambda step: jnp.ones((2, 2)) * step.reward)}
    scenario = {"tau": "${uniform: 2, 4}"}
    for name, run in {
        "evaluate": lambda **out: study(policies, mixed, record=1, metrics=metrics, scenario=scenario, **out),
        "all_starts": lambda **out: jxr.all_starts(env, below(0.5), NOISE, **out),
        "n_by_cell": lambda **out: jxr.n_by_cell(env, below(0.5), NOISE, **out),
    }.items():
        assert_same(run(out=tmp_path / name), run())


@pytest.mark.parametrize("sign", [1, -1])
def test_a_summary_in_pieces_equals_one_made_at_once(sign, monkeypatch):
    rng, size = np.random.default_rng(0), (3, 1003)
    ending = rng.choice(3, size, p=[0.3, 0.6, 0.1])
    ending[2] = 2
    outcomes = {
        "episode_return": np.where(ending < 2, rng.normal(1000, 2, size), np.nan).astype(np.float32),
        "length": rng.integers(1, 50, size),
        "ending": ending,
        "success": ending == 0,
        "effort": np.where(rng.random(size) < 0.99, np.nan, rng.random(size)),
    }

    def figures():
        read = lambda *place: {name: values[place] for name, values in outcomes.items()}  # noqa: E731
        return pd.DataFrame(summary.summarize(read, size[1], summary.Design(), np.zeros(3, bool), True, sign))

    whole = figures()
    monkeypatch.setattr(summary, "_PIECE", 100)
    pd.testing.assert_frame_equal(figures(), whole, rtol=1e-11, atol=1e-13)


@pytest.mark.slow
def test_a_scenario_drawn_in_pieces_has_the_same_values(monkeypatch):
    scenario = {"tau": "${uniform: 2, 4}", "start": {"temperature": "${gaussian: 0.5, 0.1}"}}
    whole = study(scenario=scenario)
    monkeypatch.setattr("jaxrobust.studies.evaluate._DRAWN_AT_ONCE", 32)
    assert_same(study(scenario=scenario), whole)


def test_sizes_past_the_limits_are_refused_with_an_estimate(tmp_path):
    with pytest.raises(jxr.InputError, match=r"about 15 GB of memory.*when out=FOLDER"):
        study(episodes=10**8)
    with pytest.raises(jxr.InputError, match="about 45,000 GB of disk"):
        study(episodes=10**12, out=tmp_path)
    with pytest.raises(jxr.InputError, match="GB of memory"):
        jxr.all_starts("Thermostat-v0", below(0.5), repeats=10**7)


def test_tiles_adapt_to_the_devices_memory():
    from jaxrobust.core.draws import seed_key
    from jaxrobust.engine.cases import Cases
    from jaxrobust.engine.setup import Setup
    from jaxrobust.studies.machinery.groups import Variant
    from jaxrobust.studies.machinery.plan import Plan

    def width(hidden, gigabytes):
        policy = jxr.Policy(lambda w, x, key: (jnp.tanh(x * w).sum() > 0).astype(int), np.ones(hidden))
        world = Variant(Setup.of("Thermostat-v0", None, seed_key(0)), Cases.of(1))
        [job] = Plan([world], policy, None, False).jobs
        device = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": gigabytes << 30})
        return choose_tiling(job.program, 1, 10**8, 150, device, None).width

    assert width(100_000, 64) == 8 * width(100_000, 8)
    assert width(100_000, 8) * 100_000 * 4 < 8 << 30
    assert width(4, 8) == width(4, 64) == 1 << 18
