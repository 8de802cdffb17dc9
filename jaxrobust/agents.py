"""Reference policies for the built-in environments. Each takes `(env, params=None)`."""

from jaxrobust.policies.olfactory.casting import cast_and_surge as cast_and_surge
from jaxrobust.policies.olfactory.information import infotaxis as infotaxis
from jaxrobust.policies.olfactory.information import space_aware_infotaxis as space_aware_infotaxis
from jaxrobust.policies.olfactory.point_based_agent import load_point_based as load_point_based
from jaxrobust.policies.olfactory.shortest_path import most_likely_state as most_likely_state
from jaxrobust.policies.olfactory.shortest_path import qmdp as qmdp
from jaxrobust.policies.olfactory.shortest_path import thompson as thompson
from jaxrobust.policies.reference import bang_bang as bang_bang
from jaxrobust.policies.reference import optimal as optimal
from jaxrobust.training.point_based import point_based as point_based
