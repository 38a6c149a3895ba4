#!/usr/bin/env bash
# Prints a Markdown summary of reports/*.json against previous/, writes nightly.html, and keeps
# tonight's reports in previous/.
set -euo pipefail
shopt -s nullglob

spmd-conformance report reports/*.json --out nightly.html >&2
spmd-conformance report reports/*.json --format markdown
for old in previous/*.json; do
    name=$(basename "$old" .json)
    if [ -f "reports/$name.json" ]; then
        printf '\n# %s since its last run\n\n' "$name"
        # 1 means a regression, which the job that ran the suites has already reported.
        spmd-conformance diff "$old" "reports/$name.json" --format markdown || [ $? = 1 ]
    else
        printf '\n# %s left no report tonight\n' "$name"
    fi
done
mkdir -p previous
cp reports/*.json previous/
