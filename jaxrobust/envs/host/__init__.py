"""Making, checking and stepping Gymnasium environments. Worker processes load this, so it imports no JAX."""
