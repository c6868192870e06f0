# The peers, oracles and linters, on top of environment.yml.
channels:
  - conda-forge
dependencies:
  - clang-22
  - clang-tools=22
  - gtest
  - matplotlib-base=3
  - scikit-learn=1
  - scipy=1
  - pytorch-cpu=2.13
  - torchvision=*=cpu*
  - pip:
      - gguf==0.19.0
      - onnx==1.22.0
      - onnxruntime==1.32.0
      - onnxruntime-genai==0.18.0
      - onnxscript==0.7.2
      - openvino==2026.5.1
      - timm==1.0.32
      - transformers==5.27.1
      - reframe-hpc==4.10.4
      - kubernetes==37.0.3
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - mypy==2.5.0
      - ruff==0.17.8
