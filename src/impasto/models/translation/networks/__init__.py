"""The translators' generators and discriminators."""
