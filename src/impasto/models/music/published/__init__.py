"""The importer of Polyffusion's and FGG's checkpoints."""
