# For the comparisons with transformers and Megatron.
# The usual wheel of PyTorch would bring gigabytes of CUDA libraries.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - cffi
  - pip
  - psutil
  - pytest
  - pytorch-cpu=2.13
  - transformers=5.17
  - pip:
      - accelerate==1.15.0
      - datasets==5.2.0
      - megatron-core==0.16.1
      - peft==0.22.0
      - trl==1.21.0
