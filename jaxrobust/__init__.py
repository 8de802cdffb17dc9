"""How robust is a policy, and where does it break?

The public names are listed in `__init__.pyi`. They load on first use, as importing JAX takes seconds.
"""

import lazy_loader

from jaxrobust.core.version import __version__ as __version__
from jaxrobust.training import registration

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

registration.register()
