"""A case is a function from a Session to an Outcome. Its docstring heads its table."""
