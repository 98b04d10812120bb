"""The translators' own generators, and the blocks that the published ones share."""
