# The second MPI, whose header the tests' build and the wheel need. Its files have the same names as
# Open MPI's, so it gets a prefix of its own: .conda/mpich.
channels:
  - conda-forge
dependencies:
  - mpich=5
