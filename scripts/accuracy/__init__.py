"""How often the model is right, beside its peers and on each kind of data."""
