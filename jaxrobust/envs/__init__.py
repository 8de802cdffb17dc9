"""The environment protocol, the registry of its adapters, and our own environments."""
