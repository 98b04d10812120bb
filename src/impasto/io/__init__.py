"""Reading and writing the files that users bring and get: pictures, stacks, video and text."""
