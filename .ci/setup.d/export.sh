#!/usr/bin/env bash
# For the TFLite tests: a device of the older kind, with tflite-runtime 2.14, numpy 1.26 and no onnxruntime.
set -euo pipefail

venv=.ci-cache/tflite-runtime
[ -x "$venv/bin/python" ] || python3 -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
    tflite-runtime==2.14.0 'numpy==1.26.*' scipy pillow threadpoolctl pyserial cbor2 cobs typer rich \
    charset-normalizer msgspec simplejpeg
