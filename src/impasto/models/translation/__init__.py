"""Image-to-image translation: a frame for methods, and five of them."""
