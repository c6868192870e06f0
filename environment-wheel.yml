# What makes a wheel self-contained, on top of environment.yml.
channels:
  - conda-forge
dependencies:
  - pip:
      - auditwheel==6.8.2
      - wheel==0.48.0
      - patchelf==0.19.3.0
