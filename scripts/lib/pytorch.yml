# For the comparison with transformers. The usual wheel would bring gigabytes of CUDA libraries.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytest
  - pytorch-cpu=2.13
  - transformers=5.17
