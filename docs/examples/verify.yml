# Copy to .github/workflows/. It checks the Verilog that `systolix verilog -o rtl` wrote, as it
# now stands in the repository. requirements.txt pins Systolix.
name: Verify the accelerator

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5

      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
          cache: pip

      - run: pip install -r requirements.txt

      # Simulators and builds. Entries are named by their content, so an older cache is safe.
      - uses: actions/cache@v5
        with:
          path: ~/.cache/systolix
          key: systolix-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('requirements.txt', 'rtl/**') }}
          restore-keys: systolix-${{ runner.os }}-${{ runner.arch }}-

      - name: Our model
        run: systolix verify model.onnx --input samples.npy --rtl rtl --junit reports/model.xml

      - name: Random layers under stress, different in each run
        run: >-
          systolix verify --random 200 --seed "$((GITHUB_RUN_NUMBER * 200))"
          --rtl rtl --junit reports/random.xml

      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: reports/
