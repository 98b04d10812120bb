"""The GAN for photographs, which composes a small sketch and then paints it at full size."""
