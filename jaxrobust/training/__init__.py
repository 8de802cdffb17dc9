"""Training: under disturbances, with rejax, of the point-based agent, and in Gymnasium's form."""
