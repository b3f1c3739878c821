#!/bin/sh
# Serve a small real model on loopback, and run a command with SIGNOFF_REAL_URL set:
#
#   tests/real/serve.sh .venv/bin/pytest -m real tests/real
#
# The first run needs micromamba and uv, and puts about 2 GB in $SIGNOFF_REAL_DIR (default: .cache/real).
set -eu
[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT...]" >&2; exit 2; }

here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${SIGNOFF_REAL_DIR:=$here/../../.cache/real}"
store=$(cd "$SIGNOFF_REAL_DIR" && pwd)

need() { command -v "$1" >/dev/null || { echo "$0: install $1 first." >&2; exit 1; }; }
need curl
if [ ! -x "$store/llama/bin/llama-server" ]; then
    need micromamba
    micromamba create -y -p "$store/llama" -c conda-forge 'llama.cpp=*=cpu*'
fi
if [ ! -f "$store/smollm2.gguf" ]; then
    need uv
    [ -d "$store/venv" ] || uv venv "$store/venv"
    uv pip install -p "$store/venv" gguf safetensors numpy huggingface_hub
    "$store/venv/bin/hf" download HuggingFaceTB/SmolLM2-360M-Instruct config.json tokenizer.json model.safetensors \
        --local-dir "$store/model"
    # Renamed when whole, so that an interrupted build is not taken for a model.
    "$store/venv/bin/python" "$here/convert.py" "$store/model" "$store/partial.gguf"
    mv "$store/partial.gguf" "$store/smollm2.gguf"
fi

port=$("$store/venv/bin/python" -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
log=$(mktemp)
"$store/llama/bin/llama-server" -m "$store/smollm2.gguf" --alias smollm2 --host 127.0.0.1 --port "$port" \
    -c 2048 -np 1 -t "${SIGNOFF_REAL_THREADS:-2}" --jinja --chat-template-file "$here/tools.jinja" >"$log" 2>&1 &
server=$!
trap 'kill "$server" 2>/dev/null; rm -f "$log"' EXIT
trap 'exit 130' INT TERM
curl -fs -o /dev/null --noproxy 127.0.0.1 --retry 60 --retry-delay 1 --retry-all-errors "http://127.0.0.1:$port/health" ||
    { tail "$log" >&2; exit 1; }

SIGNOFF_REAL_URL="http://127.0.0.1:$port/v1" "$@"
