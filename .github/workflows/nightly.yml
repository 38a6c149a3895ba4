name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: Seed of the deep run; a new one if empty
        default: ""
      tpu:
        description: Also run on a self-hosted runner labelled tpu
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  seed:
    runs-on: ubuntu-latest
    outputs:
      seed: ${{ steps.choose.outputs.seed }}
    steps:
      - id: choose
        env:
          GIVEN: ${{ inputs.seed }}
        run: |
          seed="${GIVEN:-$((RANDOM * 32768 + RANDOM))}"
          [[ "$seed" =~ ^[0-9]+$ ]] || { echo "The seed must be a whole number."; exit 1; }
          echo "seed=$seed" | tee -a "$GITHUB_OUTPUT"
          echo "Repeat with \`tox -e ENV -- --spmd-depth deep --spmd-seed $seed\`." >> "$GITHUB_STEP_SUMMARY"

  static:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: uvx --with tox-uv tox -e check,latest,slow

  suites:
    needs: seed
    runs-on: ubuntu-latest
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        env:
          - xla27
          - xla28
          - xla29
          - xla29-patched
          - dtensor29
          - dtensor213
          - dtensor216
          - dtensor-newest
          - torchax
          - reference
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/deep-run
        with:
          name: ${{ matrix.env }}
          tox: true
          seed: ${{ needs.seed.outputs.seed }}

  tpu:
    needs: seed
    if: inputs.tpu || vars.SPMD_TPU_RUNNER == 'true'
    runs-on: [self-hosted, tpu]
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/deep-run
        with:
          name: tpu
          tox: true
          seed: ${{ needs.seed.outputs.seed }}

  page:
    needs: [suites, tpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - name: Install the commands, which need no torch
        run: |
          uv venv
          uv pip install 'msgspec[toml]' jinja2 packaging
          uv pip install --no-deps .
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v4
        with:
          pattern: run-*
          merge-multiple: true
      - uses: actions/cache/restore@v4
        with:
          path: previous
          key: reports-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: reports-
      - name: Write the page, and what changed since the last night
        run: bash .github/summarize.sh >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v4
        with:
          path: previous
          key: reports-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        with:
          name: page
          path: nightly.html
