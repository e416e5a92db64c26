# The toolchain for machines where Debian's packages are not to be had.
channels: [conda-forge, nodefaults]
dependencies:
  # setup.sh adds the mlir package of this version.
  - llvmdev=22.1.0
  - lit=22.1
  - clangxx=22.1
  - clang-tools=22.1
  - compiler-rt=22.1
  - lld=22.1
  # nvcc refuses clang 22 as its host compiler.
  - gxx=13
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
  - python=3.12
  - cli11
  - gmock
  - gtest
  - nlohmann_json
  - openblas
  - rapidcheck
  - zlib
