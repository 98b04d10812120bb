"""A model in forms to give away: our own folder, ONNX graphs, and a diffusers pipeline."""
