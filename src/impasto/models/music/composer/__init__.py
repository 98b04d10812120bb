"""The composer, which writes a lead sheet before diffusion arranges it.

It plans phrases and their repeats, and then writes the tune a sixteenth at a time, after
MusicFrameworks (Dai et al. 2021) and whole-song generation (Wang et al. 2024).
"""
