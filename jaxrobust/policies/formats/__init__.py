"""A reader for each kind of policy file. `policies/loading.py` lists them."""
