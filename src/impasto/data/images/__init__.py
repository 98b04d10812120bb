"""The kind of data that has single images, with classes or captions."""
