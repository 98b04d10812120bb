"""Music apart from any model: MIDI files, bars, rolls, chords, scales and sound.

Time is counted in steps, which are sixteenth notes.
"""
