"""Songs: finding them, and batches of piano rolls."""
