"""Predicting the time to replay a video from the change that a network sees in it (Navez 2023)."""
