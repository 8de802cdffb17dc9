"""An audit's weakest points in plain words, and in the environment's own units."""

import math
import re
from typing import Any, NamedTuple

import pandas as pd

from jaxrobust.results.display import amount, rounded

SHOWN = 3  # Weakest points that a report opens with, and whose failing episodes a saved audit keeps.
_SIGNS = {"above nominal": 1, "below nominal": -1}
_MOST_FIELDS = 4  # Of the state, in one sentence.
_METHOD = " Weakest first"  # Where the audit's own account of its method begins.

# A heading, and how "It breaks ..." goes on. `x` is the strength, `signal` an observation or an action, and
# `up` chooses between the words around a bar.
_OF_A_SIGNAL = {
    "Noise": ("Noisy {signal}s", "under Gaussian noise with a standard deviation of {x}"),
    "UniformNoise": ("Noisy {signal}s", "under uniform noise within ± {x}"),
    "CorrelatedNoise": ("Slowly varying noise on {signal}s", "at a standard deviation of {x}"),
    "Quantization": ("Coarsely rounded {signal}s", "when they are rounded to multiples of {x}"),
    "Bias": ("{Signal}s that are too <high|low>", "at a constant offset of {x}"),
    "Drift": ("{Signal}s that drift <up|down>", "at a drift of {x}"),
    "Gain": ("{Signal}s that are scaled <up|down>", "when every {signal} is scaled to {x}"),
    "Saturation": ("Clipped {signal}s", "with {x}"),
    "Impulse": ("A sudden jolt <up|down> in the action", "at a jolt, halfway through the episode, of {x}"),
    "Dropout": ("Lost {signal}s", "when the {signal} reads zero on {x}"),
    "Stuck": ("Frozen {signal}s", "when the {signal} keeps its last value on {x}"),
    "Delay": ("Late {signal}s", "at a delay of {x}"),
    "Repeat": ("A slower control loop", "when each action is held for an extra {x}"),
    "Attack": ("An attack on the observations", "when an adversary may shift them by {x}"),
}
_OTHERS = {
    "RandomAction": ("Random actions", "when its action is replaced by a random one on {x}"),
    "RandomObservation": ("Random observations", "when its observation is replaced by a random one on {x}"),
    "FalseDetection": ("False detections", "when it detects what is not there on {x}"),
    "MissedDetection": ("Missed detections", "when a detection is lost on {x}"),
    "LearnedAttack": ("A learned attack on the observations", _OF_A_SIGNAL["Attack"][1]),
    "StateNoise": ("Random pushes to the state", "at a standard deviation of {x}"),
    "StatePush": ("A sudden push <up|down> to the state", "at a push, halfway through the episode, of {x}"),
    "ParameterDrift": ("Parameters that drift <up|down> together", "at a drift of {x}"),
    "ParameterCycle": ("Parameters that oscillate together", "at an amplitude of {x}"),
    "ParameterWalk": ("Parameters that wander at random", "at a standard deviation of {x}"),
}


class Finding(NamedTuple):
    heading: str
    sentence: str
    remarks: list[str]  # Its interval first.


class OwnUnits(NamedTuple):
    """A fault's strengths in the environment's units, in which they lie on a line."""

    nominal: float
    slope: float
    unit: str

    @classmethod
    def of(cls, row: pd.Series) -> "OwnUnits | None":
        """None unless one value describes the fault on every channel."""
        value, point, sign = row.get("own_value", math.nan), row["breaking_point"], _SIGNS.get(row["unit"], 0)
        if pd.isna(value) or not point > 0 or "Saturation" in row["disturbance"]:
            return None
        if pd.notna(row["channel"]) and row["own_unit"] not in ("×", "ms"):
            return None
        nominal = value - sign * point if row["whole"] else value / (1 + sign * point)
        nominal = nominal if sign else 0
        return cls(nominal, (value - nominal) / point, row["own_unit"])

    def value(self, strength: Any) -> Any:
        return self.nominal + self.slope * strength

    def words(self, strength: float) -> str:
        return with_unit(rounded(self.value(strength), self.nominal), self.unit)


def with_unit(number: str, unit: str) -> str:
    return f"{number}{unit}" if unit == "×" else f"{number} {unit}".strip()


def span(values: Any, unlike: float = 0) -> str:
    """From the least to the greatest, or the one value."""
    return " to ".join(dict.fromkeys(rounded(x, unlike) for x in (min(values), max(values))))


def share_of(row: pd.Series, strength: float) -> str:
    """A strength of the row's fault, as the audit ranks it."""
    return re.sub(r"^1 steps$", "1 step", f"{amount(strength, row['whole'])} {row['unit']}")


def described(row: pd.Series, strength: float) -> str:
    """The same after the environment's own units, where one value in them says it."""
    units, share = OwnUnits.of(row), share_of(row, strength)
    return f"{units.words(strength)} ({share})" if units else share


def weakest_rows(summary: pd.DataFrame) -> list[pd.Series]:
    """There are none if the policy is broken undisturbed, since every fault would then seem to break it."""
    ranked = summary[summary["rank"].notna()].head(0 if _is_lost(summary) else SHOWN)
    return [row for _, row in ranked.iterrows()]


def verdict(audit: Any) -> str:
    """How many faults break the policy, and what that means."""
    summary, notes = audit.summary, audit.settings["intervals"]
    count, tried = summary["rank"].notna().sum(), len(summary)
    if _is_lost(summary):
        found = "The policy counts as broken with no disturbance at all, so it has no weakest point."
    elif count:
        found = f"The policy breaks under {count} of the {tried} faults that were tried."
    else:
        found = f"No fault was found to break the policy, of {tried} that were tried."
    late = " Time ran out before the search had finished." * ("Time ran out" in notes)
    return f"{found} {notes.partition(_METHOD)[0]}{late}"


def finding(row: pd.Series, scales: pd.DataFrame) -> Finding:
    """From a row of an audit's summary, and its `scales`."""
    units, name = OwnUnits.of(row), re.sub(r" (up|down|lag|action)$", "", row["disturbance"])
    heading, phrase = _wording(name, row, units, _strength(row, units, scales))
    remarks = [_interval(row, units)]
    if "spread" in row["unit"]:
        remarks.append("The spread is the standard deviation when undisturbed.")
    if pd.notna(row.get("channel")):
        remarks.append(f"It does the most harm on {row['channel_name']}.")
    if name.endswith("Attack"):
        remarks.append("A stronger attack may need less.")
    if row["breaking_point"] == 0:
        remarks.append("The policy is so near the threshold that it seems broken even without this fault.")
    if row["status"] == "several crossings":
        remarks.append("It holds again at some greater strengths.")
    return Finding(heading, f"It breaks {phrase}.", remarks)


def _is_lost(summary: pd.DataFrame) -> bool:
    points = summary["breaking_point"].dropna()
    return bool(len(points) and (points == 0).all())


def _wording(name: str, row: pd.Series, units: OwnUnits | None, x: str) -> tuple[str, str]:
    is_up = not row["disturbance"].endswith(" down")
    signal, kind = re.fullmatch(r"(Observation|Action|Reward)?(.*)", name, re.DOTALL).groups("")  # type: ignore[union-attr]
    if templates := _OTHERS.get(name) or (signal and _OF_A_SIGNAL.get(kind)):
        heading, phrase = (re.sub(r"<(\w+)\|(\w+)>", r"\1" if is_up else r"\2", each) for each in templates)
        words = {"signal": signal.lower(), "Signal": signal, "x": x}
        return heading.format(**words), phrase.format(**words)
    if row.get("own_unit") == "N" and (force := re.fullmatch(r"(.+)_force_(\w)( shove)?", name)):
        push = "A shove" if force[3] else "A steady push"
        return f"{push} on the {force[1].replace('_', ' ')}", f"at a force along {force[2]} of {x}"
    is_up = units.slope > 0 if units else is_up  # Scaling a negative value up lowers it.
    heading = f"{'Higher' if is_up else 'Lower'} {name.replace('_', ' ')}"
    if not units:
        return heading, f"when {name} is {x}"
    start = f" from {units.words(0)}" * (units.unit != "×")
    return heading, f"when {name} {'rises' if is_up else 'falls'}{start} to {x}"


def _strength(row: pd.Series, units: OwnUnits | None, scales: pd.DataFrame) -> str:
    share, own = described(row, row["breaking_point"]), "" if units else row.get("in_own_units", "")
    if row["disturbance"].split()[0] in ("StateNoise", "StatePush"):
        fields = scales[scales["signal"].str.startswith("state.")].groupby("signal", sort=False)["scale"]
        sizes = [f"{span(row['breaking_point'] * x)} on {name.removeprefix('state.')}" for name, x in fields]
        return f"{share} ({', '.join(sizes[:_MOST_FIELDS])}{', …' * (len(sizes) > _MOST_FIELDS)})"
    if not own:
        return share
    if pd.notna(row["channel"]):
        return f"{share} ({own} on {row['channel_name']})"
    return f"{share} ({own}{', depending on the channel' * pd.isna(row['own_value'])})"


def _interval(row: pd.Series, units: OwnUnits | None) -> str:
    def words(strength: float) -> str:
        if units:
            return units.words(strength)
        return share_of(row, strength) if row["whole"] else amount(strength, whole=False)

    low, high = row["breaking_point_low"], row["breaking_point_high"]
    if math.isnan(high):
        return "The 95% interval is open: no strength that was tried broke it beyond doubt."
    if math.isnan(low):
        return f"The 95% interval is open: it is broken at {words(high)}, and nowhere safe beyond doubt."
    if low == high:
        return "The 95% interval holds no other value."
    return f"The 95% interval runs from {words(low)} to {words(high)}."
