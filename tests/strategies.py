"""What the property tests share."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples):
    checks = list(HealthCheck)
    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=checks
    )


def damaged(content):
    """Strategies for `content` cut short, with bytes changed, or with a piece repeated."""
    place = st.integers(0, len(content) - 1)

    def changed(edits):
        return bytes(edits.get(index, byte) for index, byte in enumerate(content))

    return st.one_of(
        place.map(lambda end: content[:end]),
        st.dictionaries(place, st.integers(0, 255), min_size=1, max_size=6).map(changed),
        st.tuples(place, place).map(lambda ends: content[: max(ends)] + content[min(ends) :]),
    )
