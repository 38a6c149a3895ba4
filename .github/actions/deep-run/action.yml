name: Deep run
description: Runs one tox environment at deep depth, and uploads its report and repro scripts.

inputs:
  env:
    description: The tox environment
    required: true
  seed:
    description: The seed of the cases
    required: true

runs:
  using: composite
  steps:
    - uses: astral-sh/setup-uv@v6
    # A case that failed is tried first on later nights, until it passes.
    - uses: actions/cache/restore@v4
      with:
        path: .hypothesis
        key: hypothesis-${{ inputs.env }}/${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: hypothesis-${{ inputs.env }}/
    - shell: bash
      env:
        TOX_ENV: ${{ inputs.env }}
        SEED: ${{ inputs.seed }}
      run: >-
        uvx --python 3.12 --with tox-uv tox -e "$TOX_ENV" --
        --spmd-depth deep --spmd-seed "$SEED" --spmd-repro-dir "repro/$TOX_ENV"
    - if: always()
      uses: actions/cache/save@v4
      with:
        path: .hypothesis
        key: hypothesis-${{ inputs.env }}/${{ github.run_id }}-${{ github.run_attempt }}
    - if: always()
      uses: actions/upload-artifact@v4
      with:
        name: run-${{ inputs.env }}
        path: |
          reports/
          repro/
