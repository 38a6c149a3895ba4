name: SPMD conformance, deep run
description: >-
  Runs the suites at deep depth on the backend that the job has installed, summarizes what changed
  since the last run, and uploads the report, its page and the repro scripts.

inputs:
  arguments:
    description: Options of `spmd-conformance run`, quoted as in a shell
    default: ""
  name:
    description: Names the report, the cache and the artifact. Each job of a matrix needs its own.
    default: spmd
  seed:
    description: The seed of the cases; a new one if empty
    default: ""
  tox:
    description: >-
      For this repository's own matrix. With `true`, runs the tox environment `name`, and leaves
      the summary to a later job.
    default: "false"

runs:
  using: composite
  steps:
    - if: inputs.tox == 'true'
      uses: astral-sh/setup-uv@v6
    - if: inputs.tox != 'true'
      shell: bash
      run: python -m pip install "$GITHUB_ACTION_PATH/../../.."
    # A case that failed is tried first on later nights, until it passes.
    - uses: actions/cache/restore@v4
      with:
        path: |
          .hypothesis/spmd
          spmd-nightly/previous
        key: spmd-${{ inputs.name }}/${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: spmd-${{ inputs.name }}/
    - id: suites
      shell: bash
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        NAME: ${{ inputs.name }}
        SEED: ${{ inputs.seed }}
        WITH_TOX: ${{ inputs.tox }}
      run: |
        command=(spmd-conformance run)
        if [ "$WITH_TOX" = true ]; then
          command=(uvx --with tox-uv tox -e "$NAME" --)
        fi
        eval "set -- $(tr '\n' ' ' <<< "$ARGUMENTS")"
        rm -rf spmd-nightly/reports spmd-nightly/repro  # A self-hosted runner may keep them.
        "${command[@]}" --spmd-depth=deep ${SEED:+"--spmd-seed=$SEED"} \
          "--spmd-report=spmd-nightly/reports/$NAME.json" \
          "--spmd-repro-dir=spmd-nightly/repro/$NAME" "$@"
    - id: summary
      if: always() && inputs.tox != 'true' && hashFiles('spmd-nightly/reports/*.json') != ''
      shell: bash
      run: |
        cd spmd-nightly
        bash "$GITHUB_ACTION_PATH/../../summarize.sh" >> "$GITHUB_STEP_SUMMARY"
    - if: always()
      uses: actions/cache/save@v4
      with:
        path: |
          .hypothesis/spmd
          spmd-nightly/previous
        key: spmd-${{ inputs.name }}/${{ github.run_id }}-${{ github.run_attempt }}
    - if: always()
      uses: actions/upload-artifact@v4
      with:
        name: run-${{ inputs.name }}
        path: |
          spmd-nightly/nightly.html
          spmd-nightly/reports/
          spmd-nightly/repro/
