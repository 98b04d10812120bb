"""Conversions of what earlier releases stored into the forms that the rest of the code reads."""
