"""Decides where each app should be, and moves it there."""
