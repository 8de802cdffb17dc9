"""Our own environments by id. Each is imported when it is first made, so that listing them needs no JAX."""


def _sme() -> type:
    from jaxrobust.envs.sme import SME

    return SME


def _thermostat() -> type:
    from jaxrobust.envs.thermostat import Thermostat

    return Thermostat


def _olfactory() -> type:
    from jaxrobust.envs.olfactory import Olfactory

    return Olfactory


def _oscillator() -> type:
    from jaxrobust.envs.stable_gym import Oscillator

    return Oscillator


def _cart_pole_cost() -> type:
    from jaxrobust.envs.stable_gym import CartPoleCost

    return CartPoleCost


BUILT_IN = {
    "SME-v0": _sme,
    "Thermostat-v0": _thermostat,
    "Olfactory-v0": _olfactory,
    "Oscillator-v1": _oscillator,
    "CartPoleCost-v1": _cart_pole_cost,
}
