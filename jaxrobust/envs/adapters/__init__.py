"""An adapter for each family of environments. `envs/registry.py` lists them."""
