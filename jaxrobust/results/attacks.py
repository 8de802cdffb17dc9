"""A learned attack as a result, and as the table that keeps it."""

import dataclasses
import functools
import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import DAMAGE
from jaxrobust.disturbances.learned import Adversary, Learned
from jaxrobust.disturbances.protocol import kind_named
from jaxrobust.disturbances.senses import Senses
from jaxrobust.policies.formats import saved
from jaxrobust.results.result import Result

SavedPolicy = tuple[dict[str, Any], Mapping[str, np.ndarray]]


class Attack(Result, kind="learn_attack"):
    """`summary` and `episodes` are the attack's, on episodes that the search never met."""

    main_figure = "mean_return"

    @property
    def disturbance(self) -> Learned:
        """For `evaluate`, `wrap` and the rest. `scaled` gives it other budgets."""
        return self._unpacked

    @property
    def curve(self) -> pd.DataFrame:
        """For each round: the `steps` so far, and the `worst` and `mean` measure over its candidates."""
        return self.tables["curve"]

    @property
    def cheap(self) -> pd.DataFrame:
        """The `mean` measure with no attack and under each cheap one, on a few episodes of the search."""
        return self.tables["cheap"]

    @property
    def channels(self) -> pd.DataFrame:
        """The `mean` measure if one channel is left alone, and the harm that is then `lost`."""
        return self.tables["channels"]

    def brief(self) -> pd.DataFrame:
        return super().brief().drop(columns="condition")

    def plot(self, ax: Any = None, y: str | None = None) -> Any:
        """The learning curve and the channels, in an array of axes. With `y`, that column of the summary."""
        from jaxrobust.results import attack_plots

        return attack_plots.overview(self, ax) if y is None else super().plot(ax, y)

    def figures(self) -> dict[str, Any]:
        from jaxrobust.results import plots

        return {"attack": self.plot()[0].figure, "return": plots.conditions(self, None, None).figure}

    @functools.cached_property
    def _unpacked(self) -> Learned:
        return unpacked(self.tables["attack"])


def packed(attack: Learned, victim: SavedPolicy | None) -> pd.DataFrame:
    """A row for each array, in NumPy's format. The first holds the rest as JSON."""
    fields = {name: getattr(attack, name) for name in attack.declared_fields() if name != "adversary"}
    description = {"kind": type(attack).__name__, "fields": fields, "victim": victim and victim[0]}
    arrays = {
        "description": np.frombuffer(json.dumps(description, default=np.ndarray.tolist).encode(), np.uint8),
        "patterns": attack.adversary.patterns,
        **dataclasses.asdict(attack.adversary.senses),
        **{f"victim.{name}": x for name, x in (victim[1] if victim else {}).items()},
    }
    return pd.DataFrame({"name": list(arrays), "array": list(map(_npy, arrays.values()))})


def unpacked(table: pd.DataFrame) -> Learned:
    try:
        arrays = {row.name: np.load(io.BytesIO(row.array)) for row in table.itertuples()}
        description, patterns = json.loads(arrays["description"].tobytes()), arrays["patterns"]
        senses = Senses(*(arrays[each.name][()] for each in dataclasses.fields(Senses)))
        weights = {
            name.removeprefix("victim."): x for name, x in arrays.items() if name.startswith("victim.")
        }
        victim = description["victim"] and saved.from_data(description["victim"], lambda: weights, "victim")
        kind: Any = kind_named(description["kind"])
        fields = {name: x for name, x in description["fields"].items() if x is not None}
        if fields["scale"] == 1:
            del fields["scale"]
        return kind(adversary=Adversary(senses, patterns, victim), **fields)
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"The saved attack is damaged: {error!r}.") from None


def _npy(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return file.getvalue()
