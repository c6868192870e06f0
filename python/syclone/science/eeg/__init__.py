"""EEG source localisation by finite elements, with MNE's objects."""

from syclone.science.eeg.forward import fit_conductivity, make_forward
from syclone.science.eeg.heads import Head
from syclone.science.eeg.inverse import estimate_sources

__all__ = ["Head", "estimate_sources", "fit_conductivity", "make_forward"]
