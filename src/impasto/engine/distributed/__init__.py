"""Training in several processes: starting them, summing over them, and sharding among them."""
