"""Scenarios as HumaLab's users hold them."""

import pytest

from jaxrobust import Scenario

OmegaConf = pytest.importorskip("omegaconf").OmegaConf


def test_a_config_draws_as_its_dict_does():
    plain = {"gravity": "${uniform: 1, 2}", "robot": {"masses": [1, "${gaussian: 5, 1}"], "g": "${gravity}"}}
    assert Scenario(OmegaConf.create(plain), seed=0).resolve() == Scenario(plain, seed=0).resolve()
