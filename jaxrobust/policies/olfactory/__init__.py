"""Agents that search an olfactory grid. `jaxrobust.agents` lists them."""
