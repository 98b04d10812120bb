"""How good a model is: the scores of `eval`, and of evaluation during a run."""
