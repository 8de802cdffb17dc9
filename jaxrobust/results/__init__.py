"""Results: statistics, tables, files and plots. Nothing here simulates."""

from jaxrobust.results.aggregates import Aggregate as Aggregate
from jaxrobust.results.attacks import Attack as Attack
from jaxrobust.results.breaking import Audit as Audit
from jaxrobust.results.breaking import BreakingPoint as BreakingPoint
from jaxrobust.results.comparison import Comparison as Comparison
from jaxrobust.results.probes import ProbeResult as ProbeResult
from jaxrobust.results.replays import Replay as Replay
from jaxrobust.results.result import BaseResult as BaseResult
from jaxrobust.results.result import Result as Result
from jaxrobust.results.result import load as load
from jaxrobust.results.searches import FailureProbability as FailureProbability
from jaxrobust.results.searches import Sensitivity as Sensitivity
from jaxrobust.results.searches import WorstCase as WorstCase
from jaxrobust.results.several import Several as Several
from jaxrobust.results.starts import PlumeResult as PlumeResult
from jaxrobust.results.starts import StartsResult as StartsResult
from jaxrobust.results.training import TrainingResult as TrainingResult
