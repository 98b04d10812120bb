"""Where data, recipe and engine meet: the functions behind the commands."""
