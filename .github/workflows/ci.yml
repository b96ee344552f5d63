name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 2 * * 6"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Put the runner's conda on PATH, for the linters
        run: echo "$CONDA/condabin" >> "$GITHUB_PATH"
      - name: Keep the environments, as long as the locks stay
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/enginesmith
            !~/.cache/enginesmith/*/share/bazel/*/execroot
            ~/.cache/bazel/*/*/external
          key: environments-${{ hashFiles('third_party/python/*.lock', 'tools/**/*.bzl', '.bazelversion') }}
      - name: Keep the results of unchanged builds and tests
        uses: actions/cache@v4
        with:
          path: ~/.cache/bazel-disk
          key: outputs-${{ github.sha }}
          restore-keys: outputs-
      - run: echo "build --disk_cache=~/.cache/bazel-disk --experimental_disk_cache_gc_max_size=3G" > user.bazelrc
      - run: bash .ci/run
        timeout-minutes: 45
      - name: Run the slow tests
        if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: tools/bazel query 'attr(tags, manual, tests(//...))' | xargs tools/bazel test --config=ci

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
      - run: tools/bazel test --config=ci --config=gpu --config=tensorrt --test_tag_filters=gpu //...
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
