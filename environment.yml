# torch_xla 2.9 beside a torch that has no CUDA libraries. For Linux on x86-64. In a clone:
#   micromamba create -f environment.yml
name: spmd-conformance
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch=2.9.*=cpu_generic*
  - pip
  - pip:
      - .[xla]
variables:
  # torch_xla needs libpython. The loader reads $ORIGIN as the folder of the running program.
  LD_LIBRARY_PATH: $ORIGIN/../lib
