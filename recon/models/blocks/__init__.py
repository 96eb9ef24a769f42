"""The networks and data steps that the models are made of."""
