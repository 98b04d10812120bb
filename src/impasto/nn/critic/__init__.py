"""The critic that judges pictures through a frozen pretrained network."""
