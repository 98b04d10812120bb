"""Importers for the checkpoints of CycleGAN, pix2pix, CUT, U-GAT-IT and MUNIT."""
