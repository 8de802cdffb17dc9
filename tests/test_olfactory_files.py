import json
import tracemalloc

import h5py
import numpy as np
import pytest

from jaxrobust.core.errors import InputError
from jaxrobust.envs.olfactory import Olfactory, readings

# Twelve frames, so that alphabetical and numeric order differ.
LAYERS = np.random.default_rng(0).random((2, 12, 5, 7)) > 0.5
PLUME = LAYERS[0]


def npy(path, array):
    np.save(path / "plume.npy", array)
    return path / "plume.npy"


def compressed(path, array):
    with h5py.File(path / "plume.h5", "w") as file:
        file.create_dataset("odor", data=array, compression="gzip")
    return path / "plume.h5"


def hdf5(path, datasets):
    with h5py.File(path / "plume.h5", "w") as file:
        file.update(datasets)
    return str(path / "plume.h5")


def numbered(frames, prefix="", first=0):
    return {f"{prefix}{number}": frame for number, frame in enumerate(frames, first)}


def assert_reads_as(data, expected, layers=False):
    options = {"data_source_position": (2, 0), "thresholds": 0.4, "scale": 1.5}
    found = Olfactory(data, layers=layers, **options)
    plain = Olfactory(expected.astype(np.float32), layers=bool(layers), **options)
    assert np.array_equal(found.default_params.readings, plain.default_params.readings)
    np.testing.assert_allclose(found.frame(10), plain.frame(10), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float64", ">f4", "uint8", "int64", "bool"])
def test_every_number_type_and_container_reads_the_same(tmp_path, dtype, monkeypatch):
    monkeypatch.setattr(readings, "CELLS_AT_ONCE", 400)
    stored = PLUME.astype(dtype)
    assert_reads_as(stored.tolist(), PLUME)
    assert_reads_as(npy(tmp_path, stored), PLUME)
    assert_reads_as(npy(tmp_path, np.asfortranarray(stored)), PLUME)
    assert_reads_as(hdf5(tmp_path, numbered(stored)), PLUME)
    assert_reads_as(hdf5(tmp_path, numbered(stored, first=1) | {"x": np.arange(7)}), PLUME)
    assert_reads_as(hdf5(tmp_path, {"odor": stored, "time": np.arange(12), "dt": 0.1}), PLUME)


def test_layers(tmp_path):
    assert_reads_as(npy(tmp_path, LAYERS), LAYERS, ["ground", "air"])
    assert_reads_as(hdf5(tmp_path, {"odor": LAYERS}), LAYERS, True)
    assert_reads_as(hdf5(tmp_path, {"ground": LAYERS[0], "air": LAYERS[1]}), LAYERS, ["ground", "air"])
    groups = hdf5(tmp_path, numbered(LAYERS[0], "ground/") | numbered(LAYERS[1], "air/"))
    assert_reads_as(groups, LAYERS, ["ground", "air"])
    assert_reads_as(groups, LAYERS[::-1], True)
    with pytest.raises(InputError, match="Did you mean 'ground'"):
        Olfactory(groups, (0, 0), layers=["grund"])
    with pytest.raises(InputError, match="If these are layers"):
        Olfactory(groups, (0, 0))


def test_interleaved_frames_are_read_ahead_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(readings, "CELLS_AT_ONCE", 1000)
    layers = np.random.default_rng(0).random((2, 70, 5, 37), np.float32)
    assert_reads_as(npy(tmp_path, np.asfortranarray(layers)), layers, True)
    assert_reads_as(compressed(tmp_path, layers), layers, True)
    layers[0, 41, 2, 20] = np.nan
    with pytest.raises(InputError, match=r"frame 41 at cell \[2, 20\]"):
        Olfactory(npy(tmp_path, np.asfortranarray(layers[0])), (0, 0))


@pytest.mark.parametrize("order", "CF")
def test_a_file_is_never_held_whole(tmp_path, monkeypatch, order):
    monkeypatch.setattr(readings, "CELLS_AT_ONCE", 2**16)
    path = npy(tmp_path, np.ones((1000, 100, 100), np.float32, order))
    tracemalloc.start()
    Olfactory(path, (0, 0)).level_shares()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4


def test_unusable_files_are_refused_by_name(tmp_path):
    def refused(data, message):
        with pytest.raises(InputError, match=message):
            Olfactory(data, (0, 0))

    refused(tmp_path / "absent.npy", "no plume file")
    refused(tmp_path / "plume.csv", "must end in")
    for name in ("text.npy", "text.h5"):
        (tmp_path / name).write_text("not a plume")
        refused(tmp_path / name, "cannot be read")
    refused(npy(tmp_path, np.array([{}])), "cannot be read")
    refused(hdf5(tmp_path, {"0": PLUME[0], "1": PLUME[1], "3": PLUME[3]}), "missing .* after frame 1")
    refused(hdf5(tmp_path, {"0": PLUME[0], "1": PLUME[1, 1:]}), "differ in shape")
    refused(hdf5(tmp_path, {}), "must hold datasets")
    with h5py.File(compressed(tmp_path, PLUME), "r+") as file:
        file["odor"].id.write_direct_chunk((0, 0, 0), b"not gzip")
    refused(tmp_path / "plume.h5", "cannot be read")


@pytest.mark.parametrize(
    ("name", "sound", "damaged", "message"),
    [
        ("data.npy", b"}", b"\0", "data.npy cannot be read.*header is damaged"),
        ("data.npy", b"(12, 5", b"(-9, 5", "data.npy cannot be read"),
        ("start_probabilities.npy", b"}", b" ", "start_probabilities.npy cannot be read.*header is damaged"),
        ("plume.h5", b"SNOD", b"SNOW", "plume.h5 cannot be read as HDF5"),
        ("plume.h5", b"odor", b"odo\xff", "plume.h5 cannot be read as HDF5"),
    ],
)
def test_a_damaged_header_is_reported_with_its_file(name, sound, damaged, message, tmp_path):
    folder = Olfactory(PLUME.astype(float), (2, 0)).save(tmp_path, "damaged")
    data = hdf5(folder, {"odor": PLUME}) if name == "plume.h5" else None
    (folder / name).write_bytes((folder / name).read_bytes().replace(sound, damaged, 1))
    with pytest.raises(InputError, match=message):
        Olfactory.load(folder, data)


def test_a_folder_saved_by_olfactory_navigation_loads(shared, tmp_path):
    frames = np.random.default_rng(0).random((3, 27, 123)) * 4e-6
    with pytest.raises(InputError, match=r"nose_data_27_123\.h5, is not on this machine"):
        Olfactory.load(shared / "reference")
    env = Olfactory.load(shared / "reference", hdf5(tmp_path, numbered(frames)))
    assert (env.shape, env.data_bounds.tolist()) == ((55, 247), [[14, 41], [62, 185]])
    assert (env.source_position.tolist(), env.source_radius, env.wraps) == ([27, 62], 2, (True, False))
    y, x = np.indices((27, 123))
    assert len(env.starts()[1]) == np.sum((frames > 3e-6).any(axis=0) & (np.hypot(y - 13, x) > 2))


def test_saved_folders_with_resizing_custom_starts_and_their_own_arrays(tmp_path):
    saved = {
        "data_file_path": "C:\\plumes\\plume.npy",
        "data_shape": [10, 14],
        "shape": [12, 18],
        "margins": [[1, 1], [2, 2]],
        "original_data_source_position": [2, 1],
        "data_source_position": [4, 2],
        "source_radius": 1,
        "layers": False,
        "interpolation_method": "Linear",
        "boundary_condition": "stop",
        "start_type": "custom_0_2_10_13",
    }
    metadata = tmp_path / "METADATA.json"
    metadata.write_text(json.dumps(saved), encoding="utf-8-sig")
    npy(tmp_path, PLUME)
    env = Olfactory.load(tmp_path)
    assert (env.source_position.tolist(), len(env.starts()[1])) == ([5, 4], 6)

    metadata.write_text(json.dumps(saved | {"start_type": "custom"}))
    np.save(tmp_path / "data.npy", np.ones((2, 10, 14)))
    np.save(tmp_path / "start_probabilities.npy", np.eye(12, 18, 6))
    env = Olfactory.load(tmp_path)
    assert (env.source_position.tolist(), len(env.starts()[1]), env.timesteps) == ([5, 4], 12, 2)

    for text, message in [("{", "not valid JSON"), ("[]", "lacks shape")]:
        metadata.write_text(text)
        with pytest.raises(InputError, match=message):
            Olfactory.load(tmp_path)
