"""Attacks on NewHope and ML-KEM."""
