"""What judges generated pictures in training: a pretrained critic, or a discriminator."""
