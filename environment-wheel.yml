# What makes a wheel self-contained, on top of environment.yml.
channels:
  - conda-forge
dependencies:
  - pip:
      - auditwheel==6.8.2
      - patchelf==0.19.3.0
