name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Put the runner's conda on PATH, for the linters
        run: echo "$CONDA/condabin" >> "$GITHUB_PATH"
      - run: bash .ci/run

  # Set the repository variable GPU_RUNNER to the label of a runner that has an NVIDIA GPU.
  gpu:
    if: vars.GPU_RUNNER != '' && github.event_name == 'push'
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: tools/bazel test --config=ci --config=gpu --config=tensorrt --test_tag_filters=gpu //models/...
      - name: Collect the engines, their reports and the GPU gate's
        if: always()
        run: |
          mkdir -p out
          find -L bazel-bin/models/*/{engine,fp16}_files bazel-testlogs/models/*/{cuda,trt}_parity_test \
            -type f ! -name '*.onnx' ! -name '*.samples.zip' -exec cp --parents {} out \;
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: engines-and-reports
          path: out
