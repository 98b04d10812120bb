"""Writing pictures, stacks, contact sheets and video."""
