"""Measure how a candidate's face moves a vision-language model's answers."""
