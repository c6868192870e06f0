"""Kernel models on many rows and a few thousand centres (Rudi, Carratino and Rosasco 2017)."""

from syclone.science.falkon.estimators import Falkon, FalkonClassifier

__all__ = ["Falkon", "FalkonClassifier"]
