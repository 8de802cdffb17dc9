import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageSequence

import jaxrobust as jxr

RED = (214, 39, 40)


def heat(observation):
    return (observation[0] < 0.5).astype(int)


def frames(path):
    with Image.open(path) as file:
        return [np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(file)]


def is_marked(frame):
    return bool(abs(frame[-1, -1] - RED).max() < 24)


@pytest.mark.slow
def test_disturbed_steps_are_marked_beside_the_baseline(tmp_path):
    result = jxr.evaluate(
        "Thermostat-v0", heat, jxr.ObservationBias(1.0, start=3, stop=6), episodes=4, horizon=10
    )
    result.save(tmp_path / "saved")
    for each in result, jxr.load(tmp_path / "saved"):
        video = jxr.replay(each, 1, 0).video(tmp_path / "new folder" / "room.gif", baseline=True)
        shown = frames(video)
        assert [step for step, frame in enumerate(shown) if is_marked(frame)] == [4, 5, 6]
        assert not any(is_marked(frame[:, : frame.shape[1] // 2]) for frame in shown)
    assert "data:image/gif;base64" in video._repr_html_()
    with pytest.raises(jxr.InputError, match=r"\.mp4 or \.gif"):
        jxr.replay(result, 1, 0).video(tmp_path / "room.avi")


@pytest.mark.slow
def test_searches_lead_to_their_worst_episode(tmp_path):
    scenario = {"disturbances": {"ObservationBias": {"offset": "${uniform: 0, 0.3}"}}}
    worst = jxr.worst_case("Thermostat-v0", heat, scenario, episodes=640, horizon=10)
    again = jxr.replay(worst)
    assert again.matches and again.episode_return == worst.episodes["episode_return"].min()
    assert len(frames(again.video(tmp_path / "worst.gif", baseline=True))) == 11

    audit = jxr.audit(
        "Thermostat-v0", heat, include=["ObservationBias", "ActionDelay"], episodes=8, out=tmp_path / "audit"
    )
    again = jxr.replay(audit)
    assert again.matches and again.episode_return < audit.settings["threshold"]
    assert again.summary["condition"][0].startswith(audit.summary["disturbance"][0])


@pytest.mark.slow
def test_a_gymnasium_environment_is_filmed_as_it_draws_itself(tmp_path):
    pytest.importorskip("pygame")
    env = gymnasium.make("MountainCar-v0")
    again = jxr.replay(jxr.evaluate(env, lambda _: 2, episodes=2, horizon=20), 0, 1)
    last = frames(again.video(tmp_path / "car.gif"))[-1]
    truth = gymnasium.make("MountainCar-v0", render_mode="rgb_array").unwrapped
    truth.state = again.trajectory.filter(like="next_observation").iloc[-1].to_numpy()
    assert (abs(last[-400:] - truth.render()) > 40).mean() < 1e-4 and env.render_mode is None


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["Hopper-v5", "gymnasium:Hopper-v5"])
def test_a_robot_is_filmed_in_real_time_with_no_display(env_id, tmp_path, monkeypatch):
    pytest.importorskip("mujoco")
    import imageio_ffmpeg

    monkeypatch.delenv("DISPLAY", raising=False)
    shove = jxr.ParameterChange(torso_force_x=300, start=10, stop=20)
    again = jxr.replay(jxr.evaluate(env_id, lambda _: jnp.zeros(3), shove, episodes=2), 1, 0)
    reader = imageio_ffmpeg.read_frames(str(again.video(tmp_path / "fall.mp4").path))
    about = next(reader)
    pictures = np.array([np.frombuffer(frame, np.uint8) for frame in reader], float)
    assert about["duration"] == pytest.approx(again.length * 0.008, abs=0.1)
    assert pictures[0].std() > 20 and abs(pictures[-1] - pictures[0]).mean() > 2
